"""The inner products of a design's unit columns: all that the evidence depends on."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

# Products of some matrices with rows (problems, m, any number of columns).
Maps: TypeAlias = Callable[[Tensor], list[Tensor]]


class FormedGram(NamedTuple):
    """Gram matrices held whole. Problem ``b`` of a batch reads that of ``task[b]``."""

    matrix: Tensor  # (tasks, p, p)
    task: Tensor  # (problems,)

    @classmethod
    def one_each(cls, matrix: Tensor) -> "FormedGram":
        return cls(matrix, torch.arange(len(matrix), device=matrix.device))

    def of(self, problems: Tensor | slice) -> "FormedGram":
        return self._replace(task=self.task[problems])

    def between(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The entries (problems, m, k) at ``rows`` (problems, m) and ``columns`` (problems, k)."""
        return self.matrix.take(
            self._flat(rows)[..., None] * self.matrix.shape[1] + columns[:, None]
        )

    def mapped(self, rows: Tensor, parts: Iterable[slice], maps: Maps) -> Iterator[list[Tensor]]:
        """Linear maps of whole rows, a range of columns at a time."""
        flat, matrix = self._flat(rows).flatten(), self.matrix.flatten(0, 1)
        for part in parts:
            yield maps(matrix[:, part].index_select(0, flat).unflatten(0, rows.shape))

    def _flat(self, rows: Tensor) -> Tensor:
        return self.task[:, None] * self.matrix.shape[1] + rows


class FactoredGram(NamedTuple):
    """One task's Gram matrix, as ``vectors @ metric @ vectors.T`` with scaled rows and columns."""

    vectors: Tensor  # (p, d), of any dtype
    metric: Tensor | None  # (d, d); None is the identity
    scale: Tensor  # (p,)

    def of(self, problems: Tensor | slice) -> "FactoredGram":
        return self

    def between(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self._probes(rows) @ (self.vectors[columns] * self.scale[columns, None]).mT

    def mapped(self, rows: Tensor, parts: Iterable[slice], maps: Maps) -> Iterator[list[Tensor]]:
        probes = self._probes(rows)
        # With more rows than features, it is cheaper to map the factor than the product.
        early = maps(probes) if probes.shape[1] > probes.shape[2] else None
        for part in parts:
            vectors, scale = self.vectors[part].double().T, self.scale[part]
            if early is None:
                yield maps((probes @ vectors).mul_(scale))
            else:
                vectors = vectors * scale
                yield [each @ vectors for each in early]

    def _probes(self, rows: Tensor) -> Tensor:
        probes = self.vectors[rows] * self.scale[rows, None]
        return probes if self.metric is None else probes @ self.metric


Gram: TypeAlias = FormedGram | FactoredGram
