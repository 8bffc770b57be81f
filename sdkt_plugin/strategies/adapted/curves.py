"""Curved boundaries: candidate votes that also read a query's likeness to the kept items."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from sdkt_plugin.rvm.design import take_rows
from sdkt_plugin.strategies.adapted.discriminant import Candidate, discriminants
from sdkt_plugin.strategies.adapted.examples import Examples
from sdkt_plugin.strategies.adapted.pilot import rbf
from sdkt_plugin.strategies.adapted.task import Task

# A few kept items must reach further than the pilot's many, so a wider kernel joins the pilot's.
_SHARPNESS_FACTORS = (1.0, 0.125)


def likenesses(points: Tensor, kept: Tensor, sharpness: Tensor) -> Tensor:
    """Return the values `(tasks, items, 2 * m)` of both kernels between points and kept points."""
    return torch.cat([rbf(points, kept, sharpness * factor) for factor in _SHARPNESS_FACTORS], 2)


def with_curves(
    straight: Sequence[Candidate], task: Task, index: Tensor, cells: Tensor, noises: Sequence[float]
) -> list[Candidate]:
    """Return the straight candidates and as many curved ones, all on points and `likenesses`.

    In a task that needs no curves, the second half repeats the first. See `discriminants` for the
    arguments.
    """
    tasks = task.curved.flatten().nonzero()[:, 0]
    examples = task.examples.of_tasks(tasks)
    sharpness = task.view.sharpness[tasks]
    rows = task.sample[tasks]
    curved = _curved_candidates(examples, sharpness, index[tasks], cells[tasks], rows, noises)
    padded = [replace(c, weights=pad(c.weights, (0, 0, 0, 2 * index.shape[1]))) for c in straight]
    return padded + [
        Candidate(
            weights=plain.weights.index_copy(0, tasks, each.weights),
            bias=plain.bias.index_copy(0, tasks, each.bias),
            held_out=plain.held_out.index_copy(0, tasks, each.held_out),
        )
        for plain, each in zip(padded, curved, strict=True)
    ]


def _curved_candidates(
    examples: Examples,
    sharpness: Tensor,
    index: Tensor,
    cells: Tensor,
    rows: Tensor,
    noises: Sequence[float],
) -> list[Candidate]:
    """Fit `discriminants` to the points and their kernel features, as weights on `likenesses`."""
    points = examples.points
    width = points.shape[2]
    kept = take_rows(points, index.clamp_min(0))
    values = likenesses(points, kept, sharpness).split(index.shape[1], 2)
    maps = [nystrom_map(each, index, index >= 0) for each in values]
    joined = torch.cat([points, *(each @ to for each, to in zip(values, maps, strict=True))], 2)

    def on_likenesses(weights: Tensor) -> Tensor:
        on_features = weights[:, width:].split(index.shape[1], 1)
        on_values = [to @ each for to, each in zip(maps, on_features, strict=True)]
        return torch.cat([weights[:, :width], *on_values], 1)

    found = discriminants(replace(examples, points=joined), index, cells, rows, noises)
    return [replace(each, weights=on_likenesses(each.weights)) for each in found]


def nystrom_map(values: Tensor, index: Tensor, present: Tensor) -> Tensor:
    """Return the map `(tasks, m, m)` from a kernel's `values` `(tasks, n, m)` to its features.

    The features' dot products are the kernel, as far as the kept items span it. They are then
    scaled to variance 1, as the points are.
    """
    among_kept = take_rows(values, index.clamp_min(0)) * present[:, None] * present[..., None]
    among_kept.diagonal(dim1=1, dim2=2).fill_(1 + 1e-3)
    factor = torch.linalg.cholesky(among_kept)
    to_features = torch.linalg.solve_triangular(
        factor, present.double().diag_embed(), upper=False
    ).mT
    variance = (values @ to_features).var(1, correction=0, keepdim=True).sum(2, keepdim=True)
    return to_features / variance.clamp_min(1e-12).sqrt()
