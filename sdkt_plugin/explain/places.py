"""Where two images match, by the last patch tokens or feature map that a backbone makes of each."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, normalize

from sdkt_plugin.explain.verdicts import Places

SHARE_SHOWN = 0.25
_FEWEST_A_SIDE, _SMOOTHED_FROM = 3, 8


@contextmanager
def recording(backbone: nn.Module) -> Iterator[list[Tensor]]:
    """In this block, each call adds its last grid `(items, side, side, d)` to the list, if any."""
    grids: list[Tensor] = []
    last: list[Tensor] = []

    def note(_: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and (grid := _as_grid(output)) is not None:
            last[:] = [grid]

    def finish(*_: Any) -> None:
        grids.extend(grid.float().cpu() for grid in last)
        last.clear()

    with ExitStack() as hooks:
        for part in backbone.modules():
            hooks.enter_context(part.register_forward_hook(finish if part is backbone else note))
        yield grids


def match(query: Tensor, kept: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """For each place `(side, side)` of either grid, its likeness to the other's likest place.

    That to the likest of `others`, the patches `(n, d)` of other classes, is taken off, so that a
    background which every image has is no match.
    """
    query, kept, others = (normalize(each, dim=-1) for each in (query, kept, others))

    def likeness(grid: Tensor, partner: Tensor) -> Tensor:
        return (grid @ partner.flatten(0, 1).T).amax(2) - (grid @ others.T).amax(2)

    return _smoothed(likeness(query, kept)), _smoothed(likeness(kept, query))


def strongest(likeness: Tensor) -> Tensor:
    """A mask of the places that are shown."""
    order = likeness.flatten().argsort(descending=True, stable=True)
    return (order.argsort() < round(SHARE_SHOWN * len(order))).view_as(likeness)


def as_places(likeness: Tensor) -> Places:
    return tuple("".join("#" if on else "." for on in row) for row in strongest(likeness).tolist())


def _smoothed(likeness: Tensor) -> Tensor:
    if len(likeness) < _SMOOTHED_FROM:
        return likeness
    return (likeness + avg_pool2d(likeness[None], 3, 1, 1, count_include_pad=False)[0]) / 2


def _as_grid(output: Tensor) -> Tensor | None:
    if output.ndim == 3:  # Class and register tokens come first.
        side = math.isqrt(output.shape[1])
        output = output[:, -(side**2) :].unflatten(1, (side, side))
    elif output.ndim == 4 and output.shape[2] == output.shape[3]:
        output = output.movedim(1, -1)
    square = output.ndim == 4 and output.shape[1] == output.shape[2] >= _FEWEST_A_SIDE
    return output if square else None
