"""Giving each column of a table one type, and settling what its cells leave ambiguous."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, Self

from sdkt_plugin.api.example import Cell
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.data.sources.one_cell import (
    BOOLEANS,
    CODE,
    GAP,
    NUMBER_WITH_MARK,
    TO_PYTHON,
    YEAR_LAST,
    are_numbered_names,
    as_boolean,
    as_category,
    as_date,
    digits_and_unit,
    looks_like_a_date,
    plain_text,
)
from sdkt_plugin.data.sources.options import ColumnType, TableOptions
from sdkt_plugin.data.sources.spelling import warn_of_typing_slips
from sdkt_plugin.data.sources.table import Table

# So few words in a column of another type are taken for slips, and are refused.
_MOST_SLIPS = 2


class TypedRow(dict[str, Cell]):
    """A row's cells by their headings. They have their types, and so are not read again."""


@dataclass(frozen=True)
class Notation:
    """How a table writes what can be read in two ways. What it does not show is None.

    Attributes:
        decimal, day_first: as the options of those names.
    """

    decimal: str | None = None
    day_first: bool | None = None

    @classmethod
    def common_to(cls, notations: Collection[Self]) -> Self:
        """Return what some of several notations show, and none of them contradicts."""
        return cls(
            decimal=_the_only(each.decimal for each in notations),
            day_first=_the_only(each.day_first for each in notations),
        )

    def over(self, other: Self) -> Self:
        """Return this notation, completed by another where it shows nothing."""
        return type(self)(**(other.as_options() | self.as_options()))

    def as_options(self) -> dict[str, Any]:
        """Return what it shows, by the names of a table's options."""
        return {name: value for name, value in vars(self).items() if value is not None}


NO_NOTATION = Notation()


def typed_columns(
    table: Table,
    types: Mapping[int, ColumnType | None],
    options: TableOptions,
    usual: Notation = NO_NOTATION,
    *,
    keep_misfits: bool = False,
) -> tuple[dict[int, list[Cell]], Notation]:
    """Convert some columns, each to one type. A missing cell becomes None.

    Args:
        table: the cells.
        types: the wanted type by the index of the column, or None for the type of most cells.
        options: the marks of a missing cell, and what settles ambiguous numbers and dates.
        usual: the notation of the user's earlier tables. It settles what `options` and the cells
            themselves leave open.
        keep_misfits: leave a cell of another type as it is, rather than refuse it.

    Returns:
        The cells by the index of their column, and the notation in which they were read.

    Raises:
        SdktError: with the row and the fix, if a cell is of another type or is ambiguous.
    """
    columns = {
        index: _Column(
            table=table, index=index, declared=declared, options=options, keep_misfits=keep_misfits
        )
        for index, declared in types.items()
    }
    # A column such as 1,234 does not show its decimal mark, but the others may.
    marks = [column.decimal_marks for column in columns.values() if column.kind == "number"]
    shown_marks = {own[0] for own in marks if len(own) == 1}
    orders = {column.shown_day_first for column in columns.values() if column.kind == "date"}
    if not orders <= {usual.day_first, None}:  # This table is not written as the earlier ones.
        usual = Notation(decimal=usual.decimal)
    notations = {index: column.notation(shown_marks, usual) for index, column in columns.items()}
    cells = {index: column.converted(notations[index]) for index, column in columns.items()}
    return cells, Notation.common_to(notations.values())


@dataclass(frozen=True)
class _Column:
    """One column on its way to a type. Each distinct cell is looked at once."""

    table: Table
    index: int
    declared: ColumnType | None
    options: TableOptions
    keep_misfits: bool

    @cached_property
    def kind(self) -> ColumnType:
        """The declared type, or else the one that over half of the filled cells have."""
        if self.declared:
            return self.declared
        if self._heading in self.table.category_headings:
            return "text"
        texts = [cell for cell in self._filled if isinstance(cell, str)]
        if any(map(CODE.fullmatch, texts)):  # Such as the postcode 01234.
            return "text"
        kinds = {cell: self._kind_of(cell) for cell in self._filled}
        cells = [kinds[cell] for cell in self._cells if cell in kinds]
        if len(cells) >= 2 * len(kinds) and are_numbered_names(kinds):
            return "text"
        candidates: tuple[ColumnType, ...] = ("number", "boolean", "date")
        of_most_cells = (kind for kind in candidates if 2 * cells.count(kind) > len(cells))
        usual: ColumnType = next(of_most_cells, "text")
        # Beside words, a yes or a lone number is a category like them: no, mild; or 4, f, r.
        distinct = list(kinds.values())
        has_few_numbers = usual == "number" and distinct.count("number") <= distinct.count("text")
        if cells.count("text") > _MOST_SLIPS and (has_few_numbers or usual == "boolean"):
            return "text"
        return usual

    @cached_property
    def decimal_marks(self) -> list[str]:
        """The decimal marks under which all its numbers can be read."""
        digits = [digits for digits, _ in self._numbers.values()]
        marks = [self.options.decimal] if self.options.decimal else list(NUMBER_WITH_MARK)
        return [mark for mark in marks if all(map(NUMBER_WITH_MARK[mark].fullmatch, digits))]

    @cached_property
    def shown_day_first(self) -> bool | None:
        """Whether its dates such as 01/02/2024 start with the day, if a number above 12 tells."""
        if any(int(found["first"]) > 12 for found in self._dates_with_year_last):
            return True
        if any(int(found["second"]) > 12 for found in self._dates_with_year_last):
            return False
        return None

    def notation(self, shown_marks: Collection[str], usual: Notation) -> Notation:
        """Find how it is written, given the decimal marks that the table's columns show."""
        if self.kind == "number":
            return Notation(decimal=self._decimal_mark(shown_marks, usual.decimal))
        if self.kind == "date":
            return Notation(day_first=self._day_first(usual.day_first))
        return NO_NOTATION

    def converted(self, notation: Notation) -> list[Cell]:
        """Return its cells in its type."""
        values: Mapping[Any, Cell]
        if self.kind == "text":
            values = self._as_texts()
        elif self.kind == "number":
            values = self._as_numbers(notation.decimal or ".")
        elif self.kind == "boolean":
            values = self._each(as_boolean)
        else:
            values = self._each(lambda cell: as_date(cell, bool(notation.day_first)))
        return list(map(values.get, self._cells))

    @property
    def _heading(self) -> str:
        return self.table.headings[self.index]

    @property
    def _cells(self) -> Iterable[Any]:
        return self.table.columns[self.index]

    @cached_property
    def _present(self) -> list[Any]:
        """The distinct cells that are not marked as missing, from the top. NaN is not itself."""
        missing = {None, "", *self.options.missing_labels}
        return [cell for cell in dict.fromkeys(self._cells) if cell == cell and cell not in missing]

    @cached_property
    def _filled(self) -> list[Any]:
        """The same, without what is a gap in any column but one of text."""
        return [cell for cell in self._present if not (type(cell) is str and GAP.fullmatch(cell))]

    @cached_property
    def _numbers(self) -> dict[str, tuple[str, str]]:
        """The digits and the unit of each text that is a number."""
        texts = (cell for cell in self._filled if isinstance(cell, str))
        return {text: parts for text in texts if (parts := digits_and_unit(text))}

    @cached_property
    def _dates_with_year_last(self) -> list[re.Match[str]]:
        return [found for cell in self._filled if (found := YEAR_LAST.fullmatch(str(cell)))]

    def _kind_of(self, cell: Any) -> ColumnType:
        if isinstance(cell, bool) or str(cell).lower() in BOOLEANS:
            return "boolean"
        if cell in self._numbers or isinstance(cell, Real | Decimal):
            return "number"
        return "date" if isinstance(cell, date) or looks_like_a_date(str(cell)) else "text"

    def _as_texts(self) -> dict[Any, str]:
        texts = {cell: plain_text(as_category(cell)) for cell in self._present}
        source = f"the column {self._heading!r} of {self.table.name}"
        warn_of_typing_slips(source, set(texts.values()), "categories")
        return texts

    def _as_numbers(self, decimal_mark: str) -> dict[Any, Cell]:
        with_unit = {unit: text for text, (_, unit) in self._numbers.items() if unit}
        if len(with_unit) > 1:
            first, second, *_ = with_unit.values()
            raise self._refusal(
                second, f"beside {first!r}; write all in one unit{self._or_as_text}"
            )
        to_python = TO_PYTHON[decimal_mark]

        def as_number(cell: Any) -> float | None:
            if cell in self._numbers:
                cell = float(self._numbers[cell][0].translate(to_python))
            return float(cell) if isinstance(cell, Real | Decimal) and math.isfinite(cell) else None

        return self._each(as_number)

    def _decimal_mark(self, shown_marks: Collection[str], usual: str | None) -> str | None:
        """Find the decimal mark, or None if nothing shows one."""
        marks = self.decimal_marks
        if len(marks) == 1:
            return marks[0]
        if not marks:
            mark = self.options.decimal or self._commoner_mark()
            pattern = NUMBER_WITH_MARK[mark]
            odd = next(text for text, own in self._numbers.items() if not pattern.fullmatch(own[0]))
            raise self._refusal(odd, f"which is no number with the decimal mark {mark!r}; mend it")

        # Every mark in the column stands before three digits, and so may separate thousands.
        with_comma = next((text for text in self._numbers if "," in text), None)
        with_point = next((text for text in self._numbers if "." in text), None)
        if not (with_comma or with_point):
            return None
        if with_comma and len(shown_marks) == 1 and not with_point:
            return next(iter(shown_marks))
        if usual and self._may_be_written_with(usual, shown_marks):
            return usual
        # Spreadsheets that write decimal commas put semicolons between the cells.
        expects_commas = usual == "," or self.table.delimiter == ";"
        may_use_commas = "," in shown_marks or (expects_commas and not shown_marks)
        if unclear := with_comma or (may_use_commas and with_point):
            raise self._refusal(
                unclear,
                "whose mark may be a decimal one or separate thousands; name the decimal mark "
                "with --set decimal=. or --set decimal=\"','\"",
            )
        return "."

    def _may_be_written_with(self, mark: str, shown_marks: Collection[str]) -> bool:
        """Say whether nothing in the table speaks against the decimal mark of earlier tables.

        Another program may have saved it, whose delimiter then goes with the other mark.
        """
        if shown_marks:
            return set(shown_marks) == {mark}
        has_commas = any("," in text for text in self._numbers)
        if mark == ",":
            return has_commas or self.table.delimiter != ","
        return not has_commas or self.table.delimiter != ";"

    def _commoner_mark(self) -> str:
        def readable(mark: str) -> int:
            pattern = NUMBER_WITH_MARK[mark]
            return sum(bool(pattern.fullmatch(digits)) for digits, _ in self._numbers.values())

        return max(NUMBER_WITH_MARK, key=readable)

    def _day_first(self, usual: bool | None) -> bool | None:
        """Find whether dates such as 01/02/2024 start with the day, or None if it has none.

        Those with points do, unless the user's earlier tables started with the month.
        """
        if self.options.day_first is not None:
            return self.options.day_first
        if self.shown_day_first is not None:
            return self.shown_day_first
        dates = self._dates_with_year_last
        have_points = any(found["mark"] == "." for found in dates)
        if have_points and usual is not False:
            return True
        unclear = [found[0] for found in dates if int(found["first"]) != int(found["second"])]
        if not unclear:
            return None
        if usual is None or have_points:
            raise self._refusal(
                unclear[0],
                "which may start with the day or the month; add --set day_first=true or false",
            )
        return usual

    def _each(self, convert: Callable[[Any], Cell]) -> dict[Any, Cell]:
        """Convert each filled cell. One for which `convert` gives None is a misfit."""
        values = {cell: convert(cell) for cell in self._filled}
        misfits = [cell for cell, value in values.items() if value is None]
        if misfits and not self.keep_misfits:
            reason = f"which is no {self.kind}; mend it{self._or_as_text}"
            raise self._refusal(misfits[0], reason)
        return values | {cell: cell for cell in misfits}

    @property
    def _or_as_text(self) -> str:
        if self.declared:
            return ""
        setting = f"column_types={{{self._heading}: text}}"
        return f", or take the column as categories with --set '{setting}'"

    def _refusal(self, cell: Any, reason: str) -> SdktError:
        row = self.table.columns[self.index].index(cell)
        return SdktError(
            f"{self.table.where(row)}, has {cell!r:.60} under {self._heading!r}, {reason}"
        )


def _the_only(values: Iterable[Any]) -> Any:
    """Return the value other than None that occurs among some, or None if not just one does."""
    different = set(values) - {None}
    return different.pop() if len(different) == 1 else None
