"""What the other support items say about each one, under the exact GP and without refitting."""

from dataclasses import dataclass

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin.api.episode import class_scores, code_targets, count_ways
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.kernels import kernel_design

# Multiples of the kernel's mean variance.
_NOISES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)


@dataclass(frozen=True)
class LeaveOneOut:
    """Each item's class scores `(items, classes)` from a GP that was fitted on all the others.

    The GP judges, not the sparse head, since a mislabelled item that became a support vector
    would vouch for itself.

    Attributes:
        residuals: `(items,)`, the target of the item's own class, +1, less its score.
        noise: the noise variance, which is the one with the least squared residuals.
    """

    scores: Tensor
    residuals: Tensor
    noise: float


def leave_one_out(kernel: Kernel, features: Tensor, labels: Tensor) -> LeaveOneOut:
    """For features `(items, d)`: each residual of the full fit, over one less its leverage."""
    ways = count_ways(labels)
    targets = code_targets(labels[None], ways)[0]
    basis, spectrum = _centred_spectrum(kernel, features)
    centred = targets - targets.mean(0)

    def residuals(noise: float) -> Tensor:
        smoother = basis * (spectrum / (spectrum + noise))
        leverage = (smoother * basis).sum(1, keepdim=True) + 1 / len(labels)
        return (centred - smoother @ (basis.mT @ centred)) / (1 - leverage)

    variance = float(spectrum.sum()) / len(labels) or 1.0
    noise = min((variance * share for share in _NOISES), key=lambda n: float(residuals(n).norm()))
    scores = class_scores(targets - residuals(noise), ways)
    return LeaveOneOut(scores, 1 - scores.gather(1, labels[:, None])[:, 0], noise)


def _centred_spectrum(kernel: Kernel, features: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvectors and eigenvalues of the kernel matrix, with the intercept projected out."""
    with evaluating(kernel):
        design = kernel_design(kernel, features[None])
    if isinstance(design, tuple):
        mapped = design[0][0]
        basis, singular, _ = torch.linalg.svd(mapped - mapped.mean(0), full_matrices=False)
        return basis, singular.square()
    matrix = design[0] - design[0].mean(0)
    spectrum, basis = torch.linalg.eigh(matrix - matrix.mean(1, keepdim=True))
    return basis, spectrum.clamp_min(0)
