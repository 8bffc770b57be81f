"""Weighing candidate votes by how likely they find the labels of held-out items."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sdkt_plugin.rvm.design import take_rows

# Only so many of a row's cells are weighed. The others get next to nothing of its vote.
_CELLS_A_ROW = 32
_NEWTON_STEPS = 6
_STEP_LENGTHS = (4.0, 2.0, 1.0, 0.3, 0.0)
# The prior's precision for the sum of the weights, which keeps a vote without mistakes finite.
_SUM_PRECISION = 0.01
# A logit so low that its share is nothing, and yet every sum and product of it is finite.
IMPOSSIBLE = -1e6


def blend(logits: Sequence[Tensor], offsets: Tensor, own: Tensor, weights: Tensor) -> Tensor:
    """Return the weights `(tasks, candidates)`, none negative, of the likeliest sum of logits.

    A prior draws the weights towards each other, so that few rows give a plain mean.

    Args:
        logits: each candidate's `(tasks, rows, m)`, of the kept items for held-out rows.
        offsets: `(tasks, 1, m)`, which are added to the sum; `IMPOSSIBLE` for padding.
        own: `(tasks, rows, m)`, true for the kept items of the row's class.
        weights: `(tasks, rows)`, how much each row counts.
    """
    real = (offsets > IMPOSSIBLE).to(offsets.dtype).mT
    real = real / real.sum(1, keepdim=True).clamp_min(1)
    means = [each @ real for each in logits]
    variances = [(each - mean).square_() @ real for each, mean in zip(logits, means, strict=True)]
    spread = torch.cat(variances, 2).mean(1).sqrt().clamp_min(1e-150)
    offsets = offsets.expand_as(own)
    if own.shape[2] > _CELLS_A_ROW:
        nearness = offsets.clone()
        for each, mean, size in zip(logits, means, spread.T, strict=True):
            nearness.addcdiv_(each - mean, len(logits) * size[:, None, None])
        nearest_own = nearness.masked_fill(~own, -torch.inf).argmax(2, keepdim=True)
        columns = nearness.scatter_(2, nearest_own, torch.inf).topk(_CELLS_A_ROW).indices
        logits = [each.gather(2, columns) for each in logits]
        offsets = offsets.gather(2, columns)
        own = own.gather(2, columns)
    centred = torch.stack(list(logits), 1).sub_(torch.stack(means, 1))
    return _most_probable(centred.div_(spread[..., None, None]), offsets, own, weights) / spread


def _most_probable(logits: Tensor, offsets: Tensor, own: Tensor, weights: Tensor) -> Tensor:
    """Take projected Newton steps on the log posterior, with Fisher's information as curvature.

    The `logits` are `(tasks, candidates, rows, m)`. The other arguments are those of `blend`.
    """
    tasks, count, rows, size = logits.shape
    identity = torch.eye(count, dtype=logits.dtype, device=logits.device)
    precision = count * identity - 1 + _SUM_PRECISION
    flat = logits.flatten(2)
    own = own[:, None].to(logits.dtype)
    foreign = IMPOSSIBLE * (1 - own)
    offsets = offsets.reshape(tasks, 1, -1)
    weights = weights[:, None, :, None]
    start = logits.new_full((tasks, 1, count), 1 / count)

    def summed(mixes: Tensor) -> Tensor:
        """Return the logits `(tasks, k, rows, m)` under `mixes` `(tasks, k, candidates)`."""
        return torch.baddbmm(offsets, mixes, flat).view(tasks, -1, rows, size)

    def losses(mixes: Tensor) -> Tensor:
        right = summed(mixes).softmax(3).mul_(own).sum(3, keepdim=True)
        surprise = -(weights * right.clamp_min(1e-300).log()).sum((2, 3))
        return surprise + ((mixes - start) @ precision * (mixes - start)).sum(2) / 2

    mix = start
    for _ in range(_NEWTON_STEPS):
        total = summed(mix)
        shares = total.softmax(3)
        missing = weights * (shares - (total + foreign).softmax(3))
        gradient = missing.flatten(2) @ flat.mT + (mix - start) @ precision
        deviations = logits - (shares * logits).sum(3, keepdim=True)
        deviations = deviations.mul_((weights * shares).sqrt()).flatten(2)
        curvature = deviations @ deviations.mT + precision
        # A weight of 0 that the gradient would make negative stays out of the step.
        free = (mix > 0) | (gradient < 0)
        curvature = torch.where(free & free.mT, curvature, identity)
        step = torch.cholesky_solve((gradient * free).mT, torch.linalg.cholesky(curvature)).mT
        options = torch.cat([(mix - n * step).clamp_min(0) for n in _STEP_LENGTHS], 1)
        mix = take_rows(options, losses(options).argmin(1, keepdim=True))
    # Labels that the features say nothing about must still leave the kept items in an order.
    return (mix + 1e-6 * start)[:, 0]
