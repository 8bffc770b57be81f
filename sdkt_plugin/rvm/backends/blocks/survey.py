"""Scoring every move of every column, by a few matrix products."""

from typing import NamedTuple

import torch
from torch import Tensor

from sdkt_plugin.rvm.backends.blocks.model import Batch, Model, best_ridge, model_at, worth
from sdkt_plugin.rvm.backends.blocks.products import lower_times, upper_times
from sdkt_plugin.rvm.design import pieces
from sdkt_plugin.rvm.problem import ADDITION_HANDICAP, MIN_RIDGE, MIN_SPARSITY

# The entries of each temporary of a pass over the columns.
PASS_ENTRIES = 2**19
NONE = -1


class Moves(NamedTuple):
    """Each is (problems, moves). A swap has both columns, and a re-estimate only ``enters``."""

    gain: Tensor
    leaves: Tensor  # the column that is deleted, or NONE
    enters: Tensor  # the column that gets ``ridge``, or NONE
    ridge: Tensor

    def best(self, count: int) -> "Moves":
        order = self.gain.topk(min(count, self.gain.shape[1])).indices
        return Moves(*(field.gather(1, order) for field in self))

    def made(self, ridges: Tensor, chosen: Tensor) -> Tensor:
        """The model after the chosen moves, which must not share a column."""
        spare = ridges.shape[1]
        ridges = torch.nn.functional.pad(ridges, (0, 1))
        leaves, enters = (torch.where(chosen & (at != NONE), at, spare) for at in self[1:3])
        return ridges.scatter_(1, leaves, torch.inf).scatter_(1, enters, self.ridge)[:, :spare]


def joined(*moves: Moves) -> Moves:
    return Moves(*(torch.cat(fields, 1) for fields in zip(*moves, strict=True)))


class Survey(NamedTuple):
    sparsity: Tensor  # (problems, p): S
    relevance: Tensor  # (problems, p): Q^2 / (S noise); 0 for a column that cannot enter
    # (problems, p): by how much relevance a column's best swap succeeds; negative if it fails.
    promise: Tensor
    reestimates: Moves  # one a slot
    removals: Moves  # one a slot: its deletion, or its best swap
    additions: Moves  # one a column
    best: Moves  # the one best of all these


def survey(batch: Batch, model: Model, noise: Tensor, price: float, swaps: bool = True) -> Survey:
    outputs, (problems, slots), columns = batch.outputs, model.used.shape, batch.length.shape[1]
    root, scale = model.root, (noise * outputs).rsqrt()[:, None, None]
    # Each kept column's s and q, as they are with that column taken out.
    variance = root.square().sum(1).masked_fill(~model.used, 1)
    mean = model.mean * scale
    signal = mean.square().sum(2) / variance
    own_sparsity = (1 / variance - model.ridge).clamp(min=MIN_RIDGE**2)
    own_relevance = signal / (variance * own_sparsity)
    ceiling = batch.ceiling.gather(1, model.column)
    free, full = model.used & (ceiling == torch.inf), (model.size >= batch.budget)[:, None]
    swappable = free & (full | (price > 0))
    swaps = swaps and batch.any(swappable)
    to_beat = own_relevance.masked_fill(~swappable, torch.inf)[..., None]

    length = batch.length.masked_fill(model.ridges < torch.inf, 0)
    sparsity, relevance = torch.empty_like(length), torch.empty_like(length)
    promise = torch.full_like(length, -torch.inf)
    rival, rival_sparsity = torch.zeros_like(signal), torch.ones_like(signal)
    rival_column = torch.zeros_like(model.column)
    deviation = variance.rsqrt()[..., None]
    entries = PASS_ENTRIES if length.is_cpu else 64 * PASS_ENTRIES
    parts = list(pieces(columns, problems * max(slots, outputs), entries, at_least=256))
    for part, rows in zip(parts, batch.gram.rows(model.column, parts), strict=True):
        white = lower_times(root, rows)
        quality = torch.baddbmm(batch.overlap[:, part], white.mT, model.white, alpha=-1).mul_(scale)
        energy = torch.linalg.vector_norm(quality, dim=2).square()
        left = sparsity[:, part] = length[:, part] - white.square().sum(1)
        relevance[:, part] = torch.where(left > MIN_SPARSITY, energy / left, 0)
        if not swaps:
            continue
        # Taking slot i out adds lean_ij^2 to S_j, and lean_ij * mean_i / deviation_i to Q_j.
        lean = upper_times(root.mT, white).mul_(deviation)
        freed = torch.baddbmm(lean * signal[..., None], 2 * deviation * mean, quality.mT)
        freed = torch.addcmul(energy[:, None], freed, lean)
        room = torch.addcmul(
            left.masked_fill(length[:, part] == 0, -torch.inf)[:, None], lean, lean
        )
        freed.div_(torch.nn.functional.threshold_(room, MIN_SPARSITY, torch.inf))
        best, place = freed.max(2)
        rival_column = torch.where(best > rival, place + part.start, rival_column)
        found = room.gather(2, place[..., None])[..., 0]
        rival_sparsity, rival = torch.where(best > rival, found, rival_sparsity), rival.fmax(best)
        promise[:, part] = freed.sub_(to_beat).amax(1)
    promise.masked_fill_(length == 0, -torch.inf)
    margin = torch.where(model.used, rival - to_beat[..., 0], promise.gather(1, model.column))
    promise.scatter_(1, model.column, margin)

    def entering(sparsity: Tensor, relevance: Tensor) -> tuple[Tensor, Tensor]:
        ridge = best_ridge(sparsity, relevance)
        gain = worth(sparsity, relevance, ridge, outputs)
        return torch.where(ridge < torch.inf, gain, -torch.inf), ridge

    now = worth(own_sparsity, own_relevance, model.ridge, outputs)
    better = best_ridge(own_sparsity, own_relevance).minimum(ceiling)
    at_best = worth(own_sparsity, own_relevance, better, outputs)
    doomed, nothing = free & (at_best <= price), torch.full_like(model.column, NONE)
    gain = torch.where(model.used & ~doomed, at_best - now, -torch.inf)
    reestimates = Moves(gain, nothing, model.column, better)

    # The tolerance is added so that any deletion that loses nothing is made.
    deleted = torch.where(doomed, price - now + 1.001 * batch.tol[:, None], -torch.inf)
    gain, ridge = entering(rival_sparsity, rival)
    swapped = torch.where(
        swappable & (gain - now > batch.swap_tol[:, None]), gain - now, -torch.inf
    )
    enters = torch.where(swapped > deleted, rival_column, NONE)
    removals = Moves(swapped.fmax(deleted), model.column, enters, ridge)

    gain, ridge = entering(sparsity, relevance)
    gain = ((gain - price) * ADDITION_HANDICAP).masked_fill(full, -torch.inf)
    every = torch.arange(columns, device=gain.device).expand_as(gain)
    additions = Moves(gain, torch.full_like(every, NONE), every, ridge)
    best = joined(reestimates, removals, additions.best(1)).best(1)
    return Survey(sparsity, relevance, promise, reestimates, removals, additions, best)


def add_pair(
    batch: Batch, model: Model, scores: Survey, noise: Tensor, price: float
) -> tuple[Tensor, Tensor]:
    """The gain and the model of adding two columns at once, as the reference chooses them."""
    roomy = batch._replace(width=batch.width and min(batch.width + 2, model.ridges.shape[1]))

    def with_best(ridges: Tensor, relevance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        best, column = relevance.max(1, keepdim=True)
        ridge = torch.where(best > 0, MIN_RIDGE, ridges.gather(1, column))
        return ridges.scatter(1, column, ridge), column, best > 0

    free, first, found = with_best(model.ridges, scores.relevance)
    beside = survey(roomy, model_at(roomy, free), noise, 0, swaps=False)
    both, _, partnered = with_best(free, beside.relevance)
    pair = model_at(roomy, both)
    weight = pair.mean.square().sum(2).mul(pair.column == first).sum(1) / batch.outputs
    ridge = (noise / weight).nan_to_num(1).clamp(MIN_RIDGE, 1 / MIN_RIDGE)
    larger = model_at(roomy, model.ridges.scatter(1, first, ridge[:, None]))
    second = survey(roomy, larger, noise, 0, swaps=False).additions.best(1)
    statistics = (field.gather(1, first)[:, 0] for field in (scores.sparsity, scores.relevance))
    gain = second.gain[:, 0] + worth(*statistics, ridge, batch.outputs) - 2 * price  # type: ignore[call-arg]
    possible = (found & partnered)[:, 0] & (model.size + 2 <= batch.budget)
    return gain.masked_fill(~possible, -torch.inf), second.made(larger.ridges, found)
