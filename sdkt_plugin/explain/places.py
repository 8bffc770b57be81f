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


def match(query: Tensor, kept: Tensor, usual: Tensor) -> tuple[Tensor, Tensor]:
    """How much each place `(side, side)` of either grid is like the other image as a whole.

    `usual` is the mean patch of all kept images. What every image has in common is no match.
    """
    query, kept = normalize(query - usual, dim=-1), normalize(kept - usual, dim=-1)
    return _smoothed(query @ kept.mean((0, 1))), _smoothed(kept @ query.mean((0, 1)))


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
