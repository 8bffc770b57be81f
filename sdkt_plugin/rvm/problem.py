"""What every back end is given, and the thresholds on which all of them must agree.

The back ends scale each column to unit norm and work with ``ridge = alpha * noise / norm**2`` in
place of alpha. In those terms the posterior mean, and every column's sparsity S and quality Q, do
not depend on the noise, so that learning the noise costs one division a step.
"""

from typing import NamedTuple

from torch import Tensor

from sdkt_plugin.rvm.design import Design, detached

# The Numba back end packs a column's index into the last bits of a float.
MAX_COLUMNS = 2**22
# A unit column of lower sparsity lies in the model's span, as far as float64 can tell.
MIN_SPARSITY = 1e-10
# Keeps the posterior precision positive definite, however small the noise is.
MIN_RIDGE = 1e-12
# The ridge of a pinned column that the evidence would weaken further, or delete.
MAX_PINNED_RIDGE = 1e4
# Once Sigma, in units of the noise, is this large, products with it need iterative refinement.
ILL_CONDITIONED = 1e4
# A rank-one update leaves an error of about 1e-16 of Sigma's trace. Once the traces since the last
# fresh solution add up to this, the running statistics are no longer to be trusted.
MAX_WEAR = 1e10
# The q^2 / s below which a column is irrelevant. It is 1 in theory, where the ridge has a pole.
MIN_RELEVANCE = 1 + 1e-4
# Adding a copy of a kept column gains just what re-estimating it does. This breaks the tie.
ADDITION_HANDICAP = 1 - 1e-6
# A deletion competes with this share of its gain. A column that looks useless while the others are
# badly tuned is often wanted once they are not, so waiting leads to better optima.
DELETION_DISCOUNT = 0.05
# Re-estimates of correlated columns undo one another for hundreds of steps. Going half as far again
# in log ridge cuts that short. It is sure to gain if no more of the change counts than this ratio.
MAX_OVERSHOOT_RATIO = 2.5
# Learned noise starts and stays above this share of the targets' variance.
NOISE_FLOOR = 1e-4
# Learned noise keeps its starting value for this many steps, or until no move is left,
# because an empty model would call everything noise.
NOISE_WARM_UP = 100


class Start(NamedTuple):
    """The model that a search goes on from. A group is the outputs that share it: one, or all."""

    alpha: Tensor  # (tasks, groups, p), for the unscaled columns; inf outside the model
    noise: Tensor  # (tasks, groups): where learned noise starts; else the fixed noise


class Regressions(NamedTuple):
    """A batch of problems, and where their search starts and may go."""

    design: Design  # (tasks, rows, p)
    targets: Tensor  # (tasks, rows, outputs)
    intercept: bool  # whether the columns and the targets are still to be centred
    observations: int  # the dimension of the Gaussian in Eq. 7; an intercept uses up one
    start: Start | None = None  # with the pinned columns, within the budget; no barred ones
    keep: Tensor | None = None  # (tasks, p): columns that stay in the model, and count in its size
    forbid: Tensor | None = None  # (tasks, p): columns that never enter it

    @property
    def steered(self) -> bool:
        """Whether there is a start or a mask."""
        return not (self.start is None and self.keep is None and self.forbid is None)

    def of_tasks(self, tasks: slice) -> "Regressions":
        """Some of the tasks, detached."""
        return self._replace(
            design=detached(self.design, tasks),
            targets=self.targets.detach()[tasks],
            start=self.start and Start(self.start.alpha[tasks], self.start.noise[tasks]),
            keep=None if self.keep is None else self.keep[tasks],
            forbid=None if self.forbid is None else self.forbid[tasks],
        )


class Settings(NamedTuple):
    """The arguments of `solve`, validated. A tuple of plain numbers, so that Numba can take it."""

    noise: float
    learn_noise: bool
    shared: bool
    price: float
    budget: int
    tol: float
    max_iter: int
    check: bool  # whether the host may wait for the device


class TooLargeError(Exception):
    """A back end has too little room or precision for this problem, so another must take it."""
