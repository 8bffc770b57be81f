"""A batch of problems, the models that the search holds for them, and their posteriors.

A problem is one task's group of outputs that share a model. A model is a ridge (see `problem`) for
each column, inf outside it. Its kept columns are gathered into slots, padded to one width.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from sdkt_plugin.rvm.backends.blocks.gram import Gram
from sdkt_plugin.rvm.design import take_rows
from sdkt_plugin.rvm.problem import MIN_RELEVANCE, MIN_RIDGE


class Batch(NamedTuple):
    gram: Gram
    overlap: Tensor  # (problems, p, outputs): of each unit column with the targets
    length: Tensor  # (problems, p): the Gram matrix's diagonal; 0 for a column that may not enter
    ceiling: Tensor  # (problems, p): the largest ridge allowed; finite for a pinned column
    energy: Tensor  # (problems,): the targets' sum of squares
    budget: Tensor  # (problems,)
    floor: Tensor  # (problems,): of learned noise
    tol: Tensor  # (problems,)
    # The slots of every model where the host may not wait to count them; else None.
    width: int | None

    @property
    def outputs(self) -> int:
        return self.overlap.shape[2]

    def of(self, problems: Tensor) -> "Batch":
        tensors = (field[problems] for field in self[1:-1])
        return Batch(self.gram.of(problems), *tensors, self.width)  # type: ignore[call-arg,arg-type]

    def any(self, flags: Tensor) -> bool:
        """Whether work for the flagged problems is needed. Without waiting, it always may be."""
        return self.width is not None or bool(flags.any())

    def most(self, counts: Tensor) -> int:
        """A width that holds every problem's count of columns."""
        return self.width or max(int(counts.max()), 1)


class Model(NamedTuple):
    """Eq. 6, factorised."""

    ridges: Tensor  # (problems, p)
    column: Tensor  # (problems, m): the kept columns, and then others in the unused slots
    ridge: Tensor  # (problems, m)
    used: Tensor  # (problems, m)
    cholesky: Tensor  # (problems, m, m): of Gram + ridge, and the identity in unused slots
    white: Tensor  # (problems, m, outputs): the overlap, divided by that factor
    residual: Tensor  # (problems,): y' (I + design ridge^-1 design')^-1 y, summed over the outputs
    volume: Tensor  # (problems,): that matrix's log determinant; NaN if the factorisation failed

    @property
    def size(self) -> Tensor:
        return self.used.sum(1)

    def objective(self, noise: Tensor, price: float) -> Tensor:
        """What the search climbs, without the terms that depend on the noise alone."""
        misfit = self.residual / noise + self.white.shape[2] * self.volume
        return -0.5 * misfit - price * self.used.sum(1, dtype=torch.float64)

    def root(self) -> Tensor:
        """The factor's inverse, so that Sigma is ``root' root``; zero in the unused slots."""
        identity = torch.diag_embed(self.used.double())
        return torch.linalg.solve_triangular(self.cholesky, identity, upper=False)


def model_at(batch: Batch, ridges: Tensor) -> Model:
    ridge, column = ridges.topk(batch.most((ridges < torch.inf).sum(1)), largest=False)
    used = ridge < torch.inf
    diagonal = torch.where(used, ridge, 1)
    precision = batch.gram.between(column, column).mul_(used[:, None] & used[..., None])
    precision.diagonal(dim1=1, dim2=2).add_(diagonal)
    cholesky, failed = torch.linalg.cholesky_ex(precision)
    overlap = take_rows(batch.overlap, column) * used[..., None]
    white = torch.linalg.solve_triangular(cholesky, overlap, upper=False)
    volume = (cholesky.diagonal(dim1=1, dim2=2).square() / diagonal).log().sum(1)
    residual = batch.energy - white.square().sum((1, 2))
    volume = volume.masked_fill(failed != 0, torch.nan)
    return Model(ridges, column, ridge, used, cholesky, white, residual, volume)


def best_ridge(sparsity: Tensor, relevance: Tensor) -> Tensor:
    """Where a column of relevance ``q^2 / (s noise)`` is worth most; inf if it is irrelevant."""
    ridge = (sparsity / (relevance - 1)).clamp(min=MIN_RIDGE)
    return torch.where(relevance > MIN_RELEVANCE, ridge, torch.inf)


def worth(sparsity: Tensor, relevance: Tensor, ridge: Tensor, outputs: int) -> Tensor:
    """The evidence that a column adds to the others at this ridge; 0 where that is inf."""
    ratio = sparsity / ridge
    return 0.5 * outputs * (relevance * ratio / (1 + ratio) - ratio.log1p())
