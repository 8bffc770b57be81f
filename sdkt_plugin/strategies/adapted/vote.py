"""Step 3, vote: blend the candidate metrics into one logit for each kept item."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from sdkt_plugin.rvm.design import take_rows
from sdkt_plugin.strategies.adapted.blend import IMPOSSIBLE, blend
from sdkt_plugin.strategies.adapted.curves import with_curves
from sdkt_plugin.strategies.adapted.discriminant import NOISES, Candidate, discriminants
from sdkt_plugin.strategies.adapted.examples import totals
from sdkt_plugin.strategies.adapted.head import VoteHead, VoteKernel
from sdkt_plugin.strategies.adapted.novelty import Usual
from sdkt_plugin.strategies.adapted.task import Task


def fit_vote(
    task: Task, index: Tensor, metric_noise: float | None = None, plain_share: float | None = None
) -> VoteHead:
    """Fit the metric and the vote around some kept items.

    Args:
        task: the support sets.
        index: `(tasks, m)`, the positions of the kept items; -1 pads.
        metric_noise: the one noise of the metric, in place of a blend of `NOISES`.
        plain_share: how much of each logit is the plain distance from the kept item.
    """
    support = task.support
    examples = task.examples
    vote = _blended_vote(task, index, metric_noise)
    offsets = _offsets(task, index)
    if plain_share:
        vote = _with_plain_distance(vote, task, index, plain_share)

    width = examples.points.shape[2]
    present = (index >= 0)[..., None]
    vectors = take_rows(support.features, index.clamp_min(0)) * present
    kernel = VoteKernel(
        plain=support.kernel,
        view=task.view,
        vectors=vectors,
        linear=vote.weights[:, :width].contiguous(),
        curved=vote.weights[:, width:].contiguous() if task.curved.any() else None,
        bias=vote.bias + offsets,
    )
    unshaped = replace(examples, points=kernel.unshaped(support.features))
    logits = kernel.logits(take_rows(examples.points, task.sample))
    return VoteHead(
        kernel=kernel,
        usual=Usual.of(unshaped, ~task.view.own, logits, index >= 0),
        vectors=vectors,
        index=index,
        weights=take_rows(support.targets, index.clamp_min(0)) * present,
        intercept=torch.zeros_like(support.targets[:, 0]),
        mean_similarity=torch.zeros_like(offsets[:, 0]),
        ways=support.ways,
        kept=support.marking(index),
    )


def held_out_loss(task: Task, index: Tensor, metric_noise: float | None = None) -> Tensor:
    """Return the vote's mean cross-entropy on items that are held out of the metric in turn.

    The gradient reaches the task's points. It holds the cells and the blend's weights fixed. The
    arguments are those of `fit_vote`.
    """
    logits = _blended_vote(task, index, metric_noise).held_out + _offsets(task, index)
    own = _of_own_class(task, index)
    surprise = logits.logsumexp(2) - (logits + IMPOSSIBLE * ~own).logsumexp(2)
    weights = _row_weights(task) * own.any(2)
    return ((weights * surprise).sum(1) / weights.sum(1).clamp_min(1e-300)).mean()


def _blended_vote(task: Task, index: Tensor, metric_noise: float | None) -> Candidate:
    """Fit the candidate metrics, and add them up as the labels of held-out items suggest."""
    cells = task.examples.cells(index)
    noises = [metric_noise] if metric_noise else NOISES
    candidates = discriminants(task.examples, index, cells, task.sample, noises)
    if task.curved.any():
        candidates = with_curves(candidates, task, index, cells, noises)
    own = _of_own_class(task, index)
    held_out = [each.held_out.detach() for each in candidates]
    mix = blend(held_out, _offsets(task, index), own, _row_weights(task) * own.any(2))
    return _sum(candidates, mix)


def _offsets(task: Task, index: Tensor) -> Tensor:
    """Return what is added to each kept item's logit, `(tasks, 1, m)`.

    A class must not get more of the vote merely for keeping more items, and padding gets none.
    """
    classes = task.examples.labels_at(index)
    classmates = (classes[:, None] == classes[..., None]).sum(2)
    return (-classmates.double().log()).masked_fill(index < 0, IMPOSSIBLE)[:, None]


def _of_own_class(task: Task, index: Tensor) -> Tensor:
    """Return a mask `(tasks, rows, m)` of the kept items that share a held-out row's class."""
    labels = task.examples.labels.gather(1, task.sample)
    return labels[..., None] == task.examples.labels_at(index)[:, None]


def _row_weights(task: Task) -> Tensor:
    """Return how much each held-out row counts, `(tasks, rows)`, so that classes count alike.

    The only item of a class cannot be held out, and counts for nothing.
    """
    labels = task.examples.labels.gather(1, task.sample)
    weights = task.examples.weights.gather(1, task.sample)
    class_weights = totals(weights, labels, task.examples.ways).gather(1, labels)
    shares = weights / class_weights.clamp_min(1e-300)
    shares = shares * (shares < 1 - 1e-9)
    held_out_share = task.examples.held_out_share.gather(1, task.sample)
    observations = ((shares > 0) / held_out_share).sum(1, keepdim=True)
    return shares * observations / shares.sum(1, keepdim=True).clamp_min(1e-300)


def _sum(candidates: Sequence[Candidate], mix: Tensor) -> Candidate:
    """Add up the candidates, each times its weight in `mix` `(tasks, candidates)`."""

    def mixed(parts: Sequence[Tensor]) -> Tensor:
        total = torch.zeros_like(parts[0])
        for part, weight in zip(parts, mix.T, strict=True):
            total.addcmul_(part, weight[:, None, None])
        return total

    return Candidate(
        weights=mixed([each.weights for each in candidates]),
        bias=mixed([each.bias for each in candidates]),
        held_out=mixed([each.held_out for each in candidates]),
    )


def _with_plain_distance(vote: Candidate, task: Task, index: Tensor, share: float) -> Candidate:
    """Mix in minus the squared distance from each kept item, scaled to spread as the vote does."""
    points = task.examples.points
    present = (index >= 0).double()[:, None]
    kept = take_rows(points, index.clamp_min(0))
    weights = 2 * kept.mT
    bias = -kept.square().sum(2)[:, None]
    plain = Candidate(
        weights=pad(weights, (0, 0, 0, vote.weights.shape[1] - weights.shape[1])),
        bias=bias,
        held_out=take_rows(points, task.sample) @ weights + bias,
    )

    def spread(logits: Tensor) -> Tensor:
        means = (logits * present).sum(2, keepdim=True) / present.sum(2, keepdim=True).clamp_min(1)
        return ((logits - means) * present).norm(dim=(1, 2))

    scale = spread(vote.held_out) / spread(plain.held_out).clamp_min(1e-150)
    return _sum([vote, plain], torch.stack([torch.full_like(scale, 1 - share), share * scale], 1))
