"""Fitting the weights of chosen support vectors under the Gaussian process's own prior.

An RVM gives each weight an independent prior, whose width it fits to the same labels. The Nyström
prior `w ~ N(0, Kmm^-1)` instead makes `Knm w` the Gaussian process's projection on the vectors
(the "subset of regressors" of Rasmussen and Williams, 2006, section 8.3.1). With `Kmm = L L'`, that
is ridge regression under a unit prior on the whitened columns `Knm L^-T`.
"""

from functools import partial

import torch
from torch import Tensor

from sdkt_plugin import rvm
from sdkt_plugin.api.kernel_head import KernelHead, Uncertainty
from sdkt_plugin.api.support import Support
from sdkt_plugin.rvm.design import column_means, take_rows
from sdkt_plugin.rvm.weighted import fit_weighted

_JITTER = 1e-8


def whitening(columns: Tensor, index: Tensor) -> Tensor:
    """Return `L^-T`, `(tasks, m, m)`, with gradients. Its rows and columns of padding are zero.

    Args:
        columns: `(tasks, n, m)`, the kernel between the items and the vectors.
        index: `(tasks, m)`, the vectors' positions among the items, padded with -1.
    """
    present = (index >= 0).to(columns.dtype)
    among = take_rows(columns, index.clamp_min(0)) * present[:, None] * present[..., None]
    diagonal = among.diagonal(dim1=1, dim2=2)
    jitter = torch.where(diagonal > 0, _JITTER * diagonal, 1)
    factor = torch.linalg.cholesky_ex(among + jitter.diag_embed()).L
    return torch.linalg.solve_triangular(factor, present.diag_embed(), upper=False).mT


def refit(support: Support, index: Tensor, noise: Tensor, *, intercept: bool) -> KernelHead:
    """Fit a head on some support vectors to all the targets, under the Nyström prior.

    Args:
        support: the batch of support sets.
        index: `(tasks, m)`, the positions of the vectors, padded with -1.
        noise: `(tasks, heads or 1)`, the variance of the noise.
        intercept: whether to fit a constant too.
    """
    columns = support.columns(index)
    whiten = whitening(columns, index)
    under_unit_prior = partial(rvm.fit_weights, alpha=torch.ones_like(whiten[..., :1]), noise=noise)
    fit = fit_weighted(
        under_unit_prior, columns @ whiten, support.targets, support.weights, intercept=intercept
    )
    posterior = fit.posterior
    uncertainty = Uncertainty(
        base=posterior.base_variance,
        form=whiten[:, None] @ posterior.covariance @ whiten[:, None].mT,
        offset=column_means(columns, support.weights) if intercept else posterior.centre,
    )
    return support.head(index, whiten @ posterior.weights, fit.intercept, uncertainty)
