"""The climb: survey all columns, and then step, or climb within a block of the most promising."""

from typing import NamedTuple

import torch
from torch import Tensor

from sdkt_plugin.rvm.backends.blocks.gram import FormedGram
from sdkt_plugin.rvm.backends.blocks.model import Batch, Model, model_at
from sdkt_plugin.rvm.backends.blocks.step import step
from sdkt_plugin.rvm.backends.blocks.survey import NONE, Survey, add_pair, joined, survey
from sdkt_plugin.rvm.design import take_rows
from sdkt_plugin.rvm.problem import Settings

# Learned noise keeps its starting value for this many steps, or until no move is left.
WARM_UP = 8
# A search that rounding keeps from rising for this many steps in a row stops, not converged.
PATIENCE = 20
# A search that may not ask whether it has ended takes this many steps.
BLIND_STEPS = 48
# A block holds at most this many kept columns, and twice as many candidates as kept ones.
BLOCK_VECTORS, MIN_BLOCK_CANDIDATES = 384, 192


class State(NamedTuple):
    ridges: Tensor  # (problems, p)
    noise: Tensor  # (problems,), as are the others
    held: Tensor  # whether the noise keeps its value for now
    steps: Tensor
    converged: Tensor

    def of(self, problems: Tensor) -> "State":
        return State(*(field[problems] for field in self))


def climb(batch: Batch, state: State, settings: Settings, values: int, whole: bool = True) -> State:
    """Climb until no move gains ``tol``. ``values`` counts a problem's observed numbers."""
    final, place = State(*(field.clone() for field in state)), torch.arange(len(state.noise))
    highest, idle = torch.full_like(state.noise, -torch.inf), torch.zeros_like(state.steps)
    for turn in range(2**31):
        model, price = model_at(batch, state.ridges), settings.price
        noise, held = state.noise, state.held & (state.steps < WARM_UP)
        if settings.learn_noise:
            noise = torch.where(held, noise, (model.residual / values).maximum(batch.floor))
        value = model.objective(noise, price) - 0.5 * values * noise.log()
        highest, idle = highest.fmax(value), torch.where(value > highest, 0, idle + 1)
        scores = survey(batch, model, noise, price)
        best = joined(scores.reestimates, scores.removals, scores.additions).best(1)
        stuck = ~(best.gain[:, 0] > batch.tol)
        paired, ridges = torch.zeros_like(stuck), model.ridges
        trying = whole & stuck & (model.size + 2 <= batch.budget)
        if batch.any(trying):
            gain, ridges = add_pair(batch, model, scores, noise, price)
            paired = trying & (gain > batch.tol)
        settled = stuck & ~paired
        converged = settled & ~held & value.isfinite()
        spent = ~settled & (state.steps >= settings.max_iter)
        ended = converged | spent | (idle >= PATIENCE) | ~value.isfinite()
        state = State(model.ridges, noise, held & ~(settled & whole), state.steps, converged)
        ended |= settled & (not whole)
        if batch.width:
            if turn == min(BLIND_STEPS, settings.max_iter + settings.learn_noise):
                return state
        elif ended.any():
            for field, now in zip(final, state, strict=True):
                field[place[ended.cpu()]] = now[ended]
            if ended.all():
                break

        stepping = ~ended & ~stuck
        moved = state
        if batch.any(stepping):
            candidates = max(2 * min(model.used.shape[1], BLOCK_VECTORS), MIN_BLOCK_CANDIDATES)
            if whole and not batch.width and model.ridges.shape[1] > 3 * candidates:
                moved = _climb_in_block(batch, model, scores, state, settings, values, candidates)
            else:
                moved = state._replace(ridges=step(batch, model, scores, noise, price))
        paired &= ~ended
        ridges = torch.where(paired[:, None], ridges, state.ridges)
        state = state._replace(
            ridges=torch.where(stepping[:, None], moved.ridges, ridges),
            steps=torch.where(stepping, moved.steps.maximum(state.steps + 1), state.steps + paired),
        )
        if not batch.width and ended.any():
            going = (~ended).nonzero()[:, 0]
            batch, state, place = batch.of(going), state.of(going), place[going.cpu()]
            highest, idle = highest[going], idle[going]
    return final


def _climb_in_block(
    batch: Batch,
    model: Model,
    scores: Survey,
    state: State,
    settings: Settings,
    values: int,
    candidates: int,
) -> State:
    """Hold the other kept columns as they are, which leaves a small problem of the same kind."""
    kept, per_relevance = model.ridges < torch.inf, 0.5 * batch.outputs
    own = scores.reestimates.gain.fmax(scores.removals.gain)
    own = torch.where(own > batch.tol[:, None], own, -torch.inf)
    priority = (scores.promise * per_relevance).fmax(scores.additions.gain)
    priority = priority.nan_to_num(neginf=-1e300).scatter_reduce(1, model.column, own, "amax")
    # With the best move in the block, the climb there is sure to rise.
    best = joined(scores.reestimates, scores.removals, scores.additions).best(1)
    for column in (best.leaves, best.enters):
        priority.scatter_(
            1, torch.where(column == NONE, best.leaves.maximum(best.enters), column), torch.inf
        )
    freed = priority.masked_fill(~kept, -torch.inf).topk(min(model.used.shape[1], BLOCK_VECTORS))
    priority = priority.masked_fill(kept, -torch.inf)
    priority.scatter_reduce_(
        1, freed.indices, freed.values.masked_fill(freed.values > -torch.inf, torch.inf), "amax"
    )
    block = priority.topk(freed.indices.shape[1] + candidates).indices

    rest = model_at(batch, model.ridges.scatter(1, block, torch.inf))
    rows = batch.gram.between(rest.column, block) * rest.used[..., None]
    white = torch.linalg.solve_triangular(rest.cholesky, rows, upper=False)
    gram = batch.gram.between(block, block).baddbmm_(white.mT, white, alpha=-1)
    inside = model.size - rest.size
    small = batch._replace(
        gram=FormedGram(gram, torch.arange(len(gram), device=gram.device)),
        overlap=take_rows(batch.overlap, block).baddbmm_(white.mT, rest.white, alpha=-1),
        length=gram.diagonal(dim1=1, dim2=2) * (batch.length.gather(1, block) > 0),
        ceiling=batch.ceiling.gather(1, block),
        energy=rest.residual,
        budget=(batch.budget - rest.size).clamp(max=inside + candidates // 4),
        tol=batch.tol.maximum(0.01 * best.gain[:, 0]),
    )
    found = climb(
        small, state._replace(ridges=model.ridges.gather(1, block)), settings, values, False
    )
    return found._replace(ridges=model.ridges.scatter(1, block, found.ridges))
