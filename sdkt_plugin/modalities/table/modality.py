"""The modality of a table's rows."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from sdkt_plugin.api.display import Display, Pair
from sdkt_plugin.api.example import Cell
from sdkt_plugin.api.modality import DisplaySize, Modality, OnnxInput, Reading, Trace
from sdkt_plugin.base.errors import SdktError, some, warn
from sdkt_plugin.base.settings import PositiveFloat
from sdkt_plugin.modalities.table.columns import (
    Column,
    Unused,
    as_cell,
    as_text,
    learn_column,
    restore_column,
)
from sdkt_plugin.modalities.table.comparing import compare_rows

_SEQUENCES = (list, tuple, np.ndarray, Tensor)


class TableModality(Modality):
    """Rows of numbers, categories, booleans, dates and missing cells.

    A value is a dictionary from each heading to its cell, or the cells in the order of the columns.
    An item is float32 `(features,)`: the features of all columns, side by side.
    """

    @dataclass(frozen=True)
    class Settings(Modality.Settings):
        linear_within: PositiveFloat | None = 4.0
        """Beyond this many deviations from its mean, a number's feature grows only as its
        logarithm, so that one outlier cannot outweigh all else. None for no such limit."""

    noun = "row"
    defaults: ClassVar[Mapping[str, Any]] = {"backbone": "mlp", "kernel": "task-rbf"}
    default_encoder = "identity"
    default_kernel = "task-rbf"
    encoder_settings = ("linear_within",)

    _columns: Sequence[Column] = ()

    def learn(self, values: Sequence[Any]) -> Mapping[str, Any]:
        rows = []
        for value in values:
            with suppress(ValueError):  # It is reported when it is read.
                rows.append({h: as_cell(cell) for h, cell in cells_by_heading(value).items()})
        headings = dict.fromkeys(chain.from_iterable(rows))
        columns = [learn_column(h, [row.get(h) for row in rows]) for h in headings]
        unused = [column for column in columns if isinstance(column, Unused)]
        if ids := [repr(column.heading) for column in unused if column.holds_ids]:
            warn(
                f"nearly every row has another text under {some(ids)}, which is therefore not "
                "used; name ids with --id-column, and sentences with --text-column"
            )
        if len(unused) == len(columns):
            raise SdktError(
                "no column tells the training rows apart, other than by an id; add one that does, "
                "or name sentences with --text-column and structures with --smiles-column"
            )
        return {"columns": [{"kind": column.kind, **asdict(column)} for column in columns]}

    def knowing(self, learned: Mapping[str, Any]) -> Self:
        informed = super().knowing(learned)
        informed._columns = [restore_column(stored) for stored in learned.get("columns", ())]
        return informed

    def read(self, value: Any) -> Tensor:
        return self._item_of(self._cells_of(value))

    def read_many(
        self, values: Iterable[Any], *, traced: bool = False, shown: DisplaySize | None = None
    ) -> Iterator[Reading | Exception]:
        for value in values:
            try:
                cells = self._cells_of(value)
                item = self._item_of(cells)
            except ValueError as error:
                yield error
                continue
            yield Reading(
                item=item,
                trace=self._trace_of(cells) if traced else None,
                display=self._display(cells) if shown else Display(),
                remarks=[
                    f"the category under {column.heading!r} is in no training row"
                    for column, cell in zip(self._columns, cells, strict=True)
                    if column.is_unexpected(cell)
                ],
            )

    def is_one_query(self, given: Any) -> bool:
        if isinstance(given, _SEQUENCES):
            return len(given) > 0 and not _is_row(given[0])
        return not isinstance(given, Iterator)

    def show(self, value: Any) -> Display:
        return self._display(self._cells_of(value))

    def compare(self, pair: Pair) -> Display:
        if not (pair.query.cells and pair.evidence.cells):
            return Display()
        return compare_rows(pair, self._features_of(pair.query), self._features_of(pair.evidence))

    def describe(self) -> Mapping[str, Any]:
        return {"columns": {column.heading: column.kind for column in self._columns}}

    def onnx_input(self, kept: Sequence[Display]) -> OnnxInput:
        return OnnxInput(
            name="columns",
            preprocessing={**self.learned, "linear_within": self.settings.linear_within},
        )

    @property
    def _linear_within(self) -> float:
        return self.settings.linear_within or math.inf

    def _cells_of(self, value: Any) -> list[Cell]:
        """Return the cells of a row in the order of the columns."""
        if not self._columns:
            raise SdktError("no columns have been learned; give the dataset `training_values`")
        if isinstance(value, _SEQUENCES):
            cells = _listed(value)
            if len(cells) != len(self._columns):
                raise ValueError(f"it has {len(cells)} cells, for {len(self._columns)} columns")
            return list(map(as_cell, cells))
        row = cells_by_heading(value)
        for column in self._columns:
            if column.heading not in row and not isinstance(column, Unused):
                raise ValueError(f"it lacks the column {column.heading!r}")
        return [as_cell(row.get(column.heading)) for column in self._columns]

    def _item_of(self, cells: Sequence[Cell]) -> Tensor:
        linear_within = self._linear_within
        features = []
        for column, cell in zip(self._columns, cells, strict=True):
            features += column.features(cell, linear_within)
        item = torch.tensor(features, dtype=torch.float32)
        if not item.isfinite().all():
            raise ValueError("a number is too far from those of the training rows")
        return item

    def _trace_of(self, cells: Sequence[Cell]) -> Trace:
        """Digest the cells that are used, so that a row is a copy even under another id."""
        pairs = zip(self._columns, cells, strict=True)
        used = [as_text(cell) for column, cell in pairs if not isinstance(column, Unused)]
        return Trace(hashlib.sha256(ascii(used).encode()).digest())

    def _display(self, cells: Sequence[Cell]) -> Display:
        pairs = zip(self._columns, cells, strict=True)
        return Display(cells={column.heading: as_text(cell) for column, cell in pairs})

    def _features_of(self, shown: Display) -> dict[str, list[float]]:
        """Return by heading the features of a row, of which a model keeps only what is shown."""
        features = {}
        for column in self._columns:
            cell = column.parse(shown.cells[column.heading])
            if own := column.features(cell, self._linear_within):
                features[column.heading] = own
        return features


def _is_row(value: Any) -> bool:
    if isinstance(value, np.ndarray | Tensor):
        return value.ndim > 0
    return hasattr(value, "items") or isinstance(value, _SEQUENCES)


def _listed(row: Any) -> list[Any]:
    return row.tolist() if isinstance(row, Tensor) else list(row)


def cells_by_heading(value: Any) -> dict[str, Any]:
    """Return a row's cells by heading. Cells that have none are numbered from 1."""
    if isinstance(value, _SEQUENCES):
        return {str(number): cell for number, cell in enumerate(_listed(value), 1)}
    if not hasattr(value, "items"):
        raise ValueError(f"a row is a dictionary or a list of cells, not {value!r:.60}")
    return {str(heading): cell for heading, cell in value.items()}
