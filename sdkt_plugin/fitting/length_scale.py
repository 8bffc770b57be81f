"""Choosing how far a stationary kernel reaches."""

import math
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin.api.shortlist import shortlist
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.kernels import kernel_matrix
from sdkt_plugin.strategies.smoother import SAMPLE_SIZE, count_copies, held_out_error

# In standard deviations, for a kernel that suits standardised features.
_COARSE = [2.0**power for power in range(3, -10, -2)]
_FINE = [2.0**power for power in (1, 0.5, -0.5, -1)]


class Rescaled(Kernel):
    """A kernel of the features over `scales` `(d,)`."""

    scales: Tensor

    def __init__(self, inner: Kernel, scales: Tensor) -> None:
        super().__init__()
        self.inner, self.training = inner, False
        self.register_buffer("scales", scales)

    def forward(self, x1: Tensor, x2: Tensor, **params: Any) -> Tensor:
        return self.inner.forward(x1 / self.scales, x2 / self.scales, **params)


def with_best_length_scale(kernel: Kernel, features: Tensor, targets: Tensor) -> Rescaled:
    """The scales of least leave-one-out error, under the exact GP on a sample of one task.

    They are a multiple of each feature's own deviation, or of one deviation for all.
    """
    deviations = features[0].std(0)
    common = deviations.square().mean().sqrt().clamp_min(math.ulp(0) ** 0.5)
    own = torch.where(deviations > 1e-12 * features[0].abs().amax(0), deviations, common)
    sample = shortlist(features / own, targets, None, SAMPLE_SIZE)[0]
    features, targets = features[:, sample], targets[:, sample]
    copies, _ = count_copies(features, targets)

    def error(scales: Tensor) -> float:
        with evaluating(kernel):
            return float(held_out_error(kernel_matrix(kernel, features / scales), targets, copies))

    units = [own] if torch.allclose(own, common) else [own, common.expand_as(own)]
    best = min((factor * unit for unit in units for factor in _COARSE), key=error)
    return Rescaled(kernel, min((factor * best for factor in (1, *_FINE)), key=error))
