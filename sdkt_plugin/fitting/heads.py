"""The heads for one labelled set of features `(items, d)`, whose classes may be of any sizes."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.strategy import KernelStrategy
from sdkt_plugin.fitting.folds import OutOfFold, make_folds, out_of_fold
from sdkt_plugin.fitting.leave_one_out import leave_one_out
from sdkt_plugin.kernels import centred
from sdkt_plugin.rvm.convergence import tally
from sdkt_plugin.strategies.gp import ExactGP
from sdkt_plugin.strategies.relevance import SharedRVM

VECTORS_A_CLASS = 5


def fit_calibrated(
    kernel: Kernel,
    features: Tensor,
    labels: Tensor,
    groups: Sequence[Hashable] | None,
    seed: int,
    settings: Mapping[str, Any],
) -> tuple[KernelHead, list[Tensor], OutOfFold | None]:
    """The sparse head with its out-of-fold temperature, the folds, and what they predicted."""
    fit = partial(fit_balanced, sparse_strategy(labels, settings), kernel)
    folds = make_folds(features, labels, groups, seed)
    with tally():
        head = fit(features, labels)
        held_out = out_of_fold(fit, features, labels, folds) if folds else None
    # Without folds, the fit's own items have to do.
    judged = held_out or OutOfFold(labels, head.predict(features[None]))
    return replace(head, calibration=judged.calibration()), folds, held_out


def sparse_strategy(labels: Tensor, settings: Mapping[str, Any]) -> SharedRVM:
    """`rvm-shared` with a budget, and then `settings`.

    The token price only stops two copies of an image from both being kept.
    """
    budget = VECTORS_A_CLASS * len(labels.unique())
    return SharedRVM(**{"centre": True, "price": 0.01, "max_vectors": budget, **settings})


def fit_balanced(
    strategy: KernelStrategy, kernel: Kernel, features: Tensor, labels: Tensor
) -> KernelHead:
    """Fit with each small class repeated up to the mean size, or least squares would ignore it.

    The head's `index` points into `features`.
    """
    sizes = labels.bincount()
    repeats = (len(labels) // len(sizes) // sizes).clamp_min(1)
    source = torch.repeat_interleave(repeats[labels])
    head = strategy.fit(kernel, features[source][None], labels[source][None])
    index = torch.where(head.index < 0, -1, source[head.index])
    return replace(head, index=index, kept=None)


def fit_full_gp(kernel: Kernel, features: Tensor, labels: Tensor) -> KernelHead:
    """The yardstick: a GP that keeps every item, with the noise of least leave-one-out error."""
    noise = leave_one_out(centred(kernel, features[None]), features, labels).noise
    return fit_balanced(ExactGP(noise=noise, centre=True), kernel, features, labels)
