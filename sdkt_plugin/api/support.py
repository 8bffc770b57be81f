"""The support sets that a kernel strategy is given, and the heads that it builds from them."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin import rvm
from sdkt_plugin.api.kernel_head import KernelHead, Uncertainty, UncertaintyByHead
from sdkt_plugin.api.shortlist import labels_of, shortlist
from sdkt_plugin.kernels import MAX_DENSE_ITEMS, Linear, kernel_design, kernel_matrix
from sdkt_plugin.rvm.design import Design, column_means, formed, only_columns

# Past this many entries a task, each head stores a covariance over its own vectors alone.
_MAX_JOINT_COVARIANCES = 2**22


@dataclass(frozen=True, eq=False)
class Support:
    """A batch of support sets, as `KernelStrategy.solve` receives it.

    It computes kernel matrices on demand, and builds a `KernelHead` from the chosen vectors. A
    "head" in a shape is one one-versus-rest output: two classes have one, more classes have one
    each, and regression has one for each output.

    Attributes:
        kernel: the encoder's kernel, centred or scaled for these tasks where that applies.
        features: `(tasks, n, d)`.
        targets: `(tasks, n, heads)` in float64: -1 and +1, or the regression targets, in either
            case less the encoder's prior mean if the strategy uses one.
        ways: the number of classes; None in regression.
        weights: `(tasks, n)` in float64, how often each item counts; None if each counts once.
            A caller's weights reach only a strategy that `takes_weights`.
        prior_scores: `(tasks, n, 1)`, the prior mean that was subtracted from the targets of two
            classes; None if there is none, and in regression.
    """

    kernel: Kernel
    features: Tensor
    targets: Tensor
    ways: int | None
    weights: Tensor | None = field(default=None, kw_only=True)
    prior_scores: Tensor | None = field(default=None, kw_only=True)

    @cached_property
    def labels(self) -> Tensor:
        """Each item's class, `(tasks, n)`. In regression, all items are of class 0."""
        return labels_of(self._whole_targets, self.ways)

    @property
    def _whole_targets(self) -> Tensor:
        return self.targets if self.prior_scores is None else self.targets + self.prior_scores

    @cached_property
    def matrix(self) -> Tensor:
        """The kernel matrix, `(tasks, n, n)`."""
        return kernel_matrix(self.kernel, self.features)

    @cached_property
    def design(self) -> Design:
        """The kernel matrix for `rvm.solve`: factored if it can be, and cut to any `candidates`."""
        if self.candidates is None:
            return self._whole_design
        return only_columns(self._whole_design, self.candidates)

    @cached_property
    def candidates(self) -> Tensor | None:
        """The positions `(tasks, k)` of the items that may become support vectors; None for all.

        Only a support set that is too large for a whole kernel matrix has such a shortlist.
        """
        if isinstance(self._whole_design, rvm.Pairwise):
            return shortlist(self.features, self._whole_targets, self.ways)
        return None

    @cached_property
    def _whole_design(self) -> Design:
        if isinstance(self.kernel, Linear):
            return kernel_design(self.kernel, self.features)
        if self.features.shape[1] > MAX_DENSE_ITEMS:
            return rvm.Pairwise(self.features, self.features, partial(kernel_matrix, self.kernel))
        return self.matrix

    def _design_at(self, index: Tensor) -> Design:
        return only_columns(self._whole_design, index.clamp_min(0))

    def _mean_similarity(self, index: Tensor) -> Tensor:
        return column_means(self._design_at(index), self.weights)

    def columns(self, index: Tensor) -> Tensor:
        """Evaluate the kernel between all support items and some of them.

        Args:
            index: `(tasks, m)`, positions in the support set, padded with -1.

        Returns:
            `(tasks, n, m)`, with a column of zeros for the padding.
        """
        return formed(self._design_at(index)) * (index >= 0)[:, None]

    def marking(self, index: Tensor) -> Tensor:
        """Turn positions `index` `(tasks, m)` into a `Head.kept` mask `(tasks, n, heads)`."""
        counts = torch.zeros_like(self.labels).scatter_add_(
            1, index.clamp_min(0), (index >= 0).long()
        )
        return (counts > 0)[..., None].expand_as(self.targets)

    def head(
        self,
        index: Tensor,
        weights: Tensor,
        intercept: Tensor,
        uncertainty: Uncertainty | None = None,
        *,
        kept: Tensor | None = None,
        backend: str | None = None,
    ) -> KernelHead:
        """Build the head `score(x) = intercept + sum_j weights[j] * k(x, features[index[j]])`.

        Args:
            index: `(tasks, m)`, the positions of the support vectors, padded with -1.
            weights: `(tasks, m, heads)`.
            intercept: `(tasks, heads)`.
            uncertainty: what the predictive variance is computed from, if there is one.
            kept: `(tasks, n, heads)`, the items that each head reads; by default all of `index`.
            backend: the name of the solver back end that was used, if any.
        """
        present = (index >= 0)[..., None]
        return KernelHead(
            kernel=self.kernel,
            vectors=self.features.take_along_dim(index.clamp_min(0)[..., None], dim=1) * present,
            index=index,
            weights=weights * present,
            intercept=intercept,
            mean_similarity=self._mean_similarity(index) * (index >= 0),
            ways=self.ways,
            uncertainty=uncertainty,
            kept=self.marking(index) if kept is None else kept.expand_as(self.targets),
            backend=backend,
        )

    def head_on(self, index: Tensor, fit: rvm.Fit, backend: str | None = None) -> KernelHead:
        """Build a head from a Bayesian regression on chosen columns.

        Args:
            index: `(tasks, m)`, the positions of the support vectors, padded with -1.
            fit: a fit to `columns(index)` in which every column, padding too, has a finite alpha.
            backend: the name of the solver back end that chose them, if any.
        """
        posterior = fit.posterior
        present = (index >= 0)[:, None]
        covariance = posterior.covariance * (present[..., None] & present[:, :, None])
        uncertainty = Uncertainty(posterior.base_variance, covariance, posterior.centre)
        return self.head(index, posterior.weights, fit.intercept, uncertainty, backend=backend)

    def posterior_head(self, fit: rvm.Fit) -> KernelHead:
        """Build the head of Eq. 9 from an RVM's `fit` to the columns of `design`."""
        posterior, uncertainty = _posterior_of(fit)
        index = posterior.index
        kept = fit.kept
        if kept.shape[1] < self.targets.shape[1] and (items := self.candidates) is not None:
            index = items.gather(1, index.clamp_min(0)).masked_fill(index < 0, -1)
            nothing = torch.zeros_like(self.targets, dtype=torch.bool)
            kept = nothing.scatter_(1, items[..., None].expand_as(kept), kept)
        return self.head(
            index,
            posterior.weights,
            fit.intercept,
            uncertainty,
            kept=kept,
            backend=fit.backend,
        )


def _posterior_of(fit: rvm.Fit) -> tuple[rvm.Posterior, Uncertainty]:
    _, columns, heads = fit.alpha.shape
    if heads * columns**2 > _MAX_JOINT_COVARIANCES:
        posterior, own_vectors = fit.posterior_by_output()
        parts = posterior.base_variance, posterior.covariance, posterior.centre
        if own_vectors.shape[1] > 1:
            return posterior, UncertaintyByHead(*parts, places=own_vectors)
    posterior = fit.posterior
    return posterior, Uncertainty(posterior.base_variance, posterior.covariance, posterior.centre)


def positions_of(chosen: Tensor) -> Tensor:
    """List where the mask `chosen` `(tasks, n)` is true, as `(tasks, m)` padded with -1."""
    most = max(int(chosen.sum(1).max()), 1)
    order = chosen.byte().argsort(dim=1, descending=True, stable=True)[:, :most]
    return torch.where(chosen.gather(1, order), order, -1)
