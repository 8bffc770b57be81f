"""One step of the search: many moves that hardly interact, and then all ridges at once.

Both are proposals, which are kept only where the objective is seen to rise.
"""

import torch
from torch import Tensor

from sdkt_plugin.rvm.backends.blocks.model import Batch, Model, model_at
from sdkt_plugin.rvm.backends.blocks.survey import NONE, Moves, Survey, joined
from sdkt_plugin.rvm.problem import MIN_RIDGE

# A move waits for a later step if its squared correlation with a better one is above the first
# number, or if those with all the better moves that are made add up to the second.
MAX_COUPLING, MAX_TOTAL_COUPLING = 0.2, 0.5
# Greedy choices are better ones: an addition must gain this share of what the best one does.
MIN_ADDITION_SHARE = 0.3
MIN_MOVES, MAX_MOVES = 32, 512
DAMPING = 0.02


def step(batch: Batch, model: Model, scores: Survey, noise: Tensor, price: float) -> Tensor:
    """The ridges of a model that gains at least as much as the best single move."""
    count = min(max(2 * model.used.shape[1], MIN_MOVES), MAX_MOVES)
    additions = scores.additions.best(count)
    weak = additions.gain < MIN_ADDITION_SHARE * additions.gain[:, :1]
    additions = additions._replace(gain=additions.gain.masked_fill(weak, -torch.inf))
    moves = joined(scores.removals, additions)
    moves = moves.best(min(count, batch.most((moves.gain > batch.tol[:, None]).sum(1))))
    single = joined(moves, scores.reestimates).best(1)
    ridges = single.made(model.ridges, single.gain > batch.tol[:, None])
    reached = model.objective(noise, price) + single.gain[:, 0]

    chosen = _independent(batch, model, scores, moves)
    rank, tried = chosen.cumsum(1), chosen.sum(1, keepdim=True)
    for _ in range(1 if batch.width else 3):
        if not batch.any(tried > 0):
            break
        proposal = model_at(batch, moves.made(model.ridges, chosen & (rank <= tried)))
        value = proposal.objective(noise, price)
        rose = value > reached
        ridges, reached = torch.where(rose[:, None], proposal.ridges, ridges), reached.fmax(value)
        tried = torch.where(rose[:, None] | (tried < 3), 0, (tried + 1) // 2)
    return reestimated(batch, ridges, noise)


def _independent(batch: Batch, model: Model, scores: Survey, moves: Moves) -> Tensor:
    """Which of the moves, best first, to make together."""
    enters, entering = moves.enters.clamp(min=0), moves.enters != NONE
    slot = (moves.leaves[..., None] == model.column[:, None]).byte().argmax(2)
    # Unit vectors whose inner products are the correlations in Sigma of the columns that leave.
    out = scores.root.gather(2, slot[:, None].expand(-1, model.used.shape[1], -1))
    out = torch.nn.functional.normalize(out, dim=1) * (moves.leaves != NONE)[:, None]
    white = scores.root @ batch.gram.between(model.column, enters)
    sparsity = scores.sparsity.gather(1, enters).clamp(min=MIN_RIDGE)
    inverse = entering / sparsity
    residual = batch.gram.between(enters, enters).baddbmm_(white.mT, white, alpha=-1)
    coupling = residual.square_().mul_(inverse[:, None]).mul_(inverse[..., None])
    lean = (out.mT @ white).square_().mul_(entering[:, None])
    lean /= lean + sparsity[:, None]
    coupling += (out.mT @ out).square_() + lean + lean.mT
    coupling += (moves.enters[:, None] == moves.enters[..., None]) & entering[:, None]
    coupling = coupling.tril_(-1)

    chosen = (moves.gain > batch.tol[:, None]) & (coupling.amax(2) < MAX_COUPLING)
    chosen &= (coupling @ chosen.double()[..., None])[..., 0] < MAX_TOTAL_COUPLING
    adding = chosen & (moves.leaves == NONE)
    return chosen & ~(adding & (adding.cumsum(1) > (batch.budget - model.size)[:, None]))


def reestimated(batch: Batch, ridges: Tensor, noise: Tensor) -> Tensor:
    """A step of Fisher scoring on all prior variances, which for one alone is the closed form."""
    model = model_at(batch, ridges)
    root = model.root() * torch.where(model.used, model.ridge, 0).sqrt()[:, None]
    # The share of each weight that the data decide, gamma in Eq. 8, is this matrix's diagonal.
    decided = torch.diag_embed(model.used.double()).baddbmm_(root.mT, root, alpha=-1)
    gamma = decided.diagonal(dim1=1, dim2=2).clone()
    slope = (root.mT @ model.white).square().mean(2) / noise[:, None] - gamma
    ceiling = batch.ceiling.gather(1, model.column)
    moving = model.used & ((slope > 0) | (model.ridge < ceiling))
    information = decided.square_().mul_(moving[:, None] & moving[..., None])
    information.diagonal(dim1=1, dim2=2).mul_(1 + DAMPING).add_(~moving)
    factor = torch.linalg.cholesky_ex(information).L
    half = torch.linalg.solve_triangular(factor, (slope * moving)[..., None], upper=False)
    growth = torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0].nan_to_num(0)

    reached, waiting = model.objective(noise, 0), moving.any(1)
    for length in (1.0,) if batch.width else (1.0, 0.3):
        ridge = (model.ridge / (1 + length * growth).clamp(min=0.1)).clamp(min=MIN_RIDGE)
        proposal = model.ridges.scatter(1, model.column, ridge.minimum(ceiling))
        rose = waiting & (model_at(batch, proposal).objective(noise, 0) >= reached)
        ridges, waiting = torch.where(rose[:, None], proposal, ridges), waiting & ~rose
        if not batch.any(waiting):
            break
    return ridges
