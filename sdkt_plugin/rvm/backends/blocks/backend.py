"""From a design to the inner products that the search climbs on, and from its end to a `Fit`."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from sdkt_plugin.rvm import checks
from sdkt_plugin.rvm.backends import chunks
from sdkt_plugin.rvm.backends.backend import Backend
from sdkt_plugin.rvm.backends.blocks.gram import FactoredGram, FormedGram, Gram, moments, unit_scale
from sdkt_plugin.rvm.backends.blocks.model import Batch, model_at
from sdkt_plugin.rvm.backends.blocks.search import State, climb
from sdkt_plugin.rvm.design import pieces, shape_of, take_rows
from sdkt_plugin.rvm.fit import Fit, concatenate
from sdkt_plugin.rvm.problem import (
    MAX_PINNED_RIDGE,
    MIN_RIDGE,
    NOISE_FLOOR,
    Regressions,
    Settings,
)

MAX_VECTORS = 4096
# Up to this many columns the Gram matrix is formed, and tasks are solved side by side.
MAX_FORMED_COLUMNS = 2048
# A search that may not wait takes at most this many columns, and keeps at most this many.
MAX_BLIND_COLUMNS, MAX_BLIND_VECTORS = 1024, 128
# Gains below this share of the objective's terms are rounding error.
RESOLUTION = 1e-14


class Columns(NamedTuple):
    gram: Gram
    overlap: Tensor  # (tasks, outputs, p), of the unscaled columns
    scale: Tensor  # (tasks, p): what makes them unit columns
    mean: Tensor  # (tasks, p)


class BlocksBackend(Backend):
    def suits(self, problem: Regressions, settings: Settings) -> bool:
        """Whether this search is quicker on a CPU than that of one column a step."""
        columns, outputs = shape_of(problem.design)[2], problem.targets.shape[2]
        return columns * (outputs if settings.shared else 1) >= 100_000

    def run(self, problem: Regressions, settings: Settings) -> Fit:
        tasks, rows, columns = shape_of(problem.design)
        if isinstance(problem.design, Tensor):
            checks.require_room(rows, columns, "a design")
        entries = chunks.GPU_CHUNK_ENTRIES * (1 if problem.targets.is_cpu else 2) // 2
        a_task = columns * max(columns, rows, problem.targets.shape[2] * min(columns, 64))
        size = max(entries // a_task, 1) if columns <= MAX_FORMED_COLUMNS else 1
        parts = (slice(first, first + size) for first in range(0, tasks, size))
        return concatenate([_solve(problem.of_tasks(part), settings) for part in parts])


def _columns(problem: Regressions, targets: Tensor, groups: int) -> Columns:
    design, centre = problem.design, problem.intercept
    tasks, rows, columns = shape_of(design)
    if isinstance(design, Tensor) and columns > MAX_FORMED_COLUMNS:
        mean = design.mean(1, dtype=torch.float64) * centre
        vectors = (design[0] - mean).T
        scale = unit_scale(torch.linalg.vector_norm(vectors, dim=1).square()[None], mean, rows)
        return Columns(FactoredGram(vectors, None, scale[0]), targets.mT @ vectors.T, scale, mean)
    if isinstance(design, Tensor):
        gram, overlap, mean = moments(lambda part: design[:, part], columns, targets, centre)
    else:
        left, right = design
        metric, overlap, mean = moments(lambda part: left[:, part], left.shape[2], targets, centre)
        found = []
        for part in pieces(columns, left.shape[2]):
            piece = right[:, part].double().mT
            energy = (metric @ piece).mul_(piece).sum(1)
            found.append((overlap @ piece, energy, (mean[:, None] @ piece)[:, 0]))
        overlap, energy, mean = (torch.cat(field, -1) for field in zip(*found, strict=True))
        if columns > MAX_FORMED_COLUMNS:
            scale = unit_scale(energy, mean, rows)
            return Columns(FactoredGram(right[0], metric[0], scale[0]), overlap, scale, mean)
        gram = right.double() @ metric @ right.double().mT
    scale = unit_scale(gram.diagonal(dim1=1, dim2=2), mean, rows)
    task = torch.arange(tasks * groups, device=gram.device) // groups
    return Columns(
        FormedGram(gram.mul_(scale[:, None]).mul_(scale[..., None]), task), overlap, scale, mean
    )


def _solve(problem: Regressions, settings: Settings) -> Fit:
    tasks, rows, outputs = problem.targets.shape
    groups, together = (1, outputs) if settings.shared else (outputs, 1)
    level = problem.targets.mean(1, dtype=torch.float64) * problem.intercept
    targets = problem.targets - level[:, None]
    gram, overlap, scale, mean = _columns(problem, targets, groups)
    columns, energy = scale.shape[1], torch.linalg.vector_norm(targets, dim=1).square()
    blind = (
        not (settings.check or targets.is_cpu or problem.steered) and columns <= MAX_BLIND_COLUMNS
    )
    room = min(settings.budget, MAX_BLIND_VECTORS if blind else MAX_VECTORS)

    def each(by_task: Tensor) -> Tensor:
        return by_task[:, None].expand(-1, groups, -1).flatten(0, 1)

    nothing = torch.zeros_like(scale, dtype=torch.bool)
    keep, forbid = (nothing if mask is None else mask for mask in (problem.keep, problem.forbid))
    total, values = energy.view(-1, together).sum(1), max(problem.observations, 1) * together
    floor = NOISE_FLOOR * torch.where(total > 0, total / values, settings.noise)
    least_noise = floor if settings.learn_noise else settings.noise
    batch = Batch(
        gram=gram,
        overlap=(overlap * scale[:, None]).view(-1, together, columns).mT.contiguous(),
        length=each((scale > 0) & ~forbid).double(),
        ceiling=each(torch.full_like(scale, torch.inf).masked_fill(keep, MAX_PINNED_RIDGE)),
        energy=total,
        budget=torch.full_like(total, room, dtype=torch.long),
        floor=floor,
        tol=(RESOLUTION * total / least_noise).clamp(min=settings.tol),
        width=room if blind else None,
    )
    alpha, noise = problem.start or (torch.inf, scale.new_full((tasks, groups), settings.noise))
    ridges = (alpha * noise[..., None] * scale[:, None].square()).flatten(0, 1)
    ridges = ridges.clamp(min=MIN_RIDGE).minimum(batch.ceiling).where(batch.length > 0, torch.inf)
    never = torch.zeros_like(total, dtype=torch.bool)
    state = State(ridges, noise.flatten(), never | settings.learn_noise, never.long(), never)
    ridges, noise, _, steps, converged = climb(batch, state, settings, values)

    model = model_at(batch, ridges)
    converged = converged & ((model.size < room) | (room == settings.budget))
    order = model.column.masked_fill(~model.used, columns).argsort(1)
    root = take_rows(model.root().mT * each(scale).gather(1, model.column)[..., None], order)
    index = model.column.gather(1, order)[..., None].expand(-1, -1, together)
    weights = torch.zeros_like(batch.overlap).scatter_(1, index, root @ model.white)
    weights = weights.unflatten(0, (tasks, groups)).transpose(1, 2).flatten(2)
    alpha = (ridges / (noise[:, None] * each(scale).square())).view(tasks, groups, columns)

    def by_output(by_problem: Tensor) -> Tensor:
        return by_problem.view(tasks, groups).expand(-1, outputs).clone()

    residual = (energy - model.white.square().sum(1).view(tasks, outputs)).clamp(min=0)
    volume = model.volume + problem.observations * (2 * math.pi * noise).log()
    volume = by_output(volume) + problem.intercept * math.log(rows) + 0 * scale.sum(1, keepdim=True)
    return Fit(
        alpha=alpha.mT.expand(-1, -1, outputs).clone(memory_format=torch.contiguous_format),
        weights=weights,
        noise=by_output(noise),
        intercept=level - (mean[:, None] @ weights)[:, 0],
        log_evidence=-0.5 * (residual / by_output(noise) + volume),
        converged=by_output(converged),
        steps=by_output(steps),
        backend="blocks",
        _centre=mean,
        _covariance=(root @ root.mT * noise[:, None, None]).unflatten(0, (tasks, groups)),
        _intercept_share=problem.intercept / rows,
    )
