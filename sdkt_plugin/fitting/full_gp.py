"""The exact GP, which keeps every item and is what a sparse head is compared with."""

from dataclasses import replace

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin.api.copies import count_copies
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.strategy import KernelStrategy
from sdkt_plugin.api.support import Support
from sdkt_plugin.fitting.heads import fit_balanced
from sdkt_plugin.kernels import kernel_design
from sdkt_plugin.strategies.gp import ExactGP
from sdkt_plugin.strategies.smoother import Smoother


def fit_full_gp(
    kernel: Kernel, features: Tensor, labels: Tensor, weights: Tensor | None = None
) -> KernelHead:
    """Fit the GP to one labelled set.

    For classes it gets the noise with the least leave-one-out error, and for numbers that of most
    evidence. The arguments are as for `fit_balanced`, with `weights` as a mask.
    """
    kind = ExactGP if labels.is_floating_point() else _TunedGP
    return fit_balanced(kind(centre=True), kernel, features, labels, weights=weights)


class _TunedGP(KernelStrategy):
    """The mean of `ExactGP` at the best noise, from the decomposition that finds that noise.

    A comparison of labels needs no variance. So under a dot-product kernel, the cost grows only in
    proportion to the items.
    """

    uses_prior_mean = True

    def solve(self, support: Support) -> KernelHead:
        targets = support.targets
        copies, _ = count_copies(support.features, targets)
        smoother = Smoother.of(kernel_design(support.kernel, support.features), targets, copies)
        noise, _ = smoother.best_noise()
        duals = smoother.residuals(noise) / noise
        index = torch.arange(targets.shape[1], device=targets.device).expand(targets.shape[:2])
        head = support.head(index, duals, targets.mean(1))
        # The fit is to the centred kernel, and so passes through the targets' mean.
        return replace(
            head, intercept=head.intercept - (head.mean_similarity[:, None] @ duals)[:, 0]
        )
