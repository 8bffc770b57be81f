"""Relevance vector machines: the paper's, one with shared vectors, and the fixed-point form."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin import rvm
from sdkt_plugin.kernel_head import KernelHead
from sdkt_plugin.kernels import Design, kernel_design
from sdkt_plugin.settings import NonNegativeFloat, PositiveFloat, PositiveInt
from sdkt_plugin.strategies.strategy import KernelStrategy, Support


@dataclass(frozen=True)
class _Likelihood(KernelStrategy.Settings):
    noise: PositiveFloat = 0.1
    """The noise variance; its starting value when it is learned."""
    learn_noise: bool = False
    intercept: bool = True


class RVM(KernelStrategy):
    """The paper's RVM: every one-versus-rest head picks its own support vectors."""

    @dataclass(frozen=True)
    class Settings(_Likelihood):
        price: NonNegativeFloat = 0.0
        """The nats of evidence that a vector must earn to stay."""
        max_vectors: PositiveInt | None = None
        """A hard budget of distinct vectors."""
        tol: PositiveFloat = 1e-4
        backend: Literal["auto", "reference", "numba", "triton"] = "auto"

    shared: ClassVar[bool] = False
    regression = True
    search_space: ClassVar[Mapping[str, Any]] = {
        "noise": {"loguniform": [0.01, 1.0]},
        "learn_noise": {"choice": [False, True]},
        "price": {"uniform": [0.0, 10.0]},
    }

    def solve(self, support: Support) -> KernelHead:
        design, budget = support.design, self.settings.max_vectors
        solve = partial(self._solve, targets=support.targets, price=self.settings.price)
        if budget and not self.shared and support.targets.shape[-1] > 1:
            # Separate heads cannot keep to a common budget, so they pick from a shared shortlist.
            shortlist = solve(design, shared=True, max_vectors=budget).kept[..., 0]
            design, budget = _only(design, shortlist), None
        return support.posterior_head(solve(design, shared=self.shared, max_vectors=budget))

    def negative_log_evidence(self, kernel: Kernel, features: Tensor, targets: Tensor) -> Tensor:
        """Lines 3 to 5 of Algorithm 1: minus Eq. 7 at the fitted alpha, per item and head.

        Alpha and the noise are at a stationary point, so holding them fixed gives the exact
        gradient. Price and budget are left out: they are dials for test time, and a fit that
        they had emptied would have no gradient.
        """
        design = kernel_design(kernel, features)
        fit = self._solve(design, targets, shared=self.shared, check=features.is_cpu)
        evidence = rvm.log_evidence(
            design, targets, fit.alpha, fit.noise, intercept=self.settings.intercept
        )
        return -evidence.mean() / targets.shape[1]

    def _solve(self, design: Design, targets: Tensor, **options: Any) -> rvm.Fit:
        names = ("noise", "learn_noise", "intercept", "tol", "backend")
        return rvm.solve(design, targets, **{n: getattr(self.settings, n) for n in names} | options)


class SharedRVM(RVM):
    """An RVM whose classes all read one set of support vectors."""

    @dataclass(frozen=True)
    class Settings(RVM.Settings):
        price: NonNegativeFloat = 5.0

    shared = True


class FixedPointRVM(KernelStrategy):
    """Tipping's first RVM: start from every item, and iterate Eqs. 6 and 8."""

    @dataclass(frozen=True)
    class Settings(_Likelihood):
        pass

    regression = True
    search_space: ClassVar[Mapping[str, Any]] = {"noise": {"loguniform": [0.01, 1.0]}}

    def solve(self, support: Support) -> KernelHead:
        fit = rvm.solve_fixed_point(
            support.matrix,
            support.targets,
            noise=self.settings.noise,
            learn_noise=self.settings.learn_noise,
            intercept=self.settings.intercept,
        )
        return support.posterior_head(fit)


def _only(design: Design, columns: Tensor) -> Design:
    """The design with zeros, which no fit keeps, outside the mask `columns` `(tasks, p)`."""
    if isinstance(design, tuple):
        return design[0], design[1] * columns[..., None]
    return design * columns[:, None]
