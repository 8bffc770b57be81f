"""The table of a bench: a row for each method, and a column for each dataset and protocol."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sdkt_plugin.records.conditions import short_names
from sdkt_plugin.records.scores import MISSING, score_of
from sdkt_plugin.reports.bench_cells import BenchCell
from sdkt_plugin.reports.result_table import (
    VECTORS,
    VECTORS_A_HEAD,
    baseline_columns,
    measure_column,
    number,
    score_text,
)
from sdkt_plugin.reports.text_table import Bold, Table, TableColumn

BenchRow = Mapping[str, BenchCell]
"""The cells of one row, by the title of their column."""


def bench_tables(cells: Sequence[BenchCell], reference: str | None = None) -> list[Table]:
    """Make the table of a bench, in which the cells that cannot be told from the best are bold.

    A bench of one column has room for more, and also shows the deviation between seeds, the
    measures beside the score, and the vectors a head.

    Args:
        cells: as `ranked` returns them.
        reference: the row that they were set against. With several columns, the differences from
            it are a second table.
    """
    rows = _by_row(cells)
    by_column: dict[str, list[BenchCell]] = {}
    for cell in cells:
        by_column.setdefault(cell.column, []).append(cell)
    in_detail = len(by_column) == 1
    has_reference = any(cell.gap_to_reference for cell in cells)

    names: list[TableColumn[BenchRow]] = [
        TableColumn("method", _method, is_name=True),
        TableColumn("trained on", _trained_on, is_name=True),
    ]
    columns = list(names)
    for title, own in by_column.items():
        score = score_of(own[0].result)
        shown = [TableColumn(title, _score_and_vectors)]
        if any(cell.published for cell in own):
            shown.append(TableColumn("published", _published_score))
        shown += baseline_columns([cell.result for cell in own], lambda cell: cell.result)
        if in_detail and has_reference:
            shown.append(TableColumn(f"minus {reference}", _gap_to_reference))
        if in_detail or score.beside_in_grid:
            shown += [measure_column(each, lambda cell: cell.result) for each in score.beside]
        if in_detail:
            shown += _details(own)
        columns += [_in_rows(title, column.heading, column.text) for column in shown]
    records = [_record(row, by_column) for row in rows]
    tables = [Table.of(rows, columns, legend=_legend(cells), records=records, booktabs=True)]

    if has_reference and not in_detail:
        others = [row for row in rows if any(cell.gap_to_reference for cell in row.values())]
        gaps = [_in_rows(title, title, _gap_to_reference) for title in by_column]
        legend = "Paired differences with 95% intervals, not corrected for their number."
        title = f"Each row minus {reference}"
        tables.append(Table.of(others, names + gaps, title=title, legend=legend, booktabs=True))
    return tables


def _by_row(cells: Sequence[BenchCell]) -> list[BenchRow]:
    rows: dict[tuple[str, str | None], dict[str, BenchCell]] = {}
    for cell in cells:
        rows.setdefault((cell.method, cell.train), {})[cell.column] = cell
    return list(rows.values())


def _in_rows(title: str, heading: str, text: Callable[[BenchCell], str]) -> TableColumn[BenchRow]:
    """Return a column that shows something of each row's cell under `title`, if it has one."""
    return TableColumn(heading, lambda row: text(row[title]) if title in row else MISSING)


def _details(cells: Sequence[BenchCell]) -> list[TableColumn[BenchCell]]:
    """Return those further columns that any of these cells has a figure for."""
    score = score_of(cells[0].result)
    columns: list[TableColumn[BenchCell]] = [
        TableColumn("seed SD", lambda cell: score.text(cell.seed_deviation)),
        measure_column(VECTORS_A_HEAD, lambda cell: cell.result),
        TableColumn("published a head", _published_vectors),
    ]
    return [each for each in columns if any(each.text(cell) != MISSING for cell in cells)]


def _method(row: BenchRow) -> str:
    first = next(iter(row.values()))
    return f"{first.method}, transductive" if first.result.transductive else first.method


def _trained_on(row: BenchRow) -> str:
    sources = [cell.result.trained_on for cell in row.values()]
    names = {short_names(source) for source in sources if source}
    return "the same dataset" if len(names) > 1 else "".join(names) or MISSING


def _score_and_vectors(cell: BenchCell) -> str:
    text = score_text(cell.result)
    if cell.result.support_vectors is not None:
        text += f" ({VECTORS.text(cell.result.support_vectors)})"
    return Bold(text) if cell.best else text


def _gap_to_reference(cell: BenchCell) -> str:
    gap = cell.gap_to_reference
    return score_of(cell.result).text(gap.mean, gap.half_width()) if gap else MISSING


def _published_score(cell: BenchCell) -> str:
    """Write the published figure of the cell's score. A bench gives it in the units of a table."""
    score = score_of(cell.result)
    value = getattr(cell.published, score.field, None)
    if value is None or cell.published is None:
        return MISSING
    figures = [value, cell.published.deviation] if cell.published.deviation else [value]
    text = " ± ".join(number(figure, score.decimals) for figure in figures)
    return f"{text} ({cell.published.note})" if cell.published.note else text


def _published_vectors(cell: BenchCell) -> str:
    return number(cell.published.vectors if cell.published else None, 0)


def _record(row: BenchRow, by_column: Mapping[str, Sequence[BenchCell]]) -> dict[str, Any]:
    """Return a row as CSV holds it."""
    record: dict[str, Any] = {"method": _method(row), "trained_on": _trained_on(row)}
    for title, cells in by_column.items():
        score = score_of(cells[0].result)
        fields = [score.field, score.interval_field, "support_vectors", "seeds", "best", "p_value"]
        if cells[0].result.tasks is not None:
            fields += ["untrained_score", "trivial_score", "tasks"]
        if score.beside_in_grid:
            fields += [measure.field for measure in score.beside]
        if any(cell.gap_to_reference for cell in cells):
            fields += ["minus_reference", "minus_reference_ci95"]
        summary = row[title].summary() if title in row else {}
        record |= {f"{title}: {name}": summary.get(name) for name in fields}
    return record


def _legend(cells: Sequence[BenchCell]) -> str:
    """Say what the figures are, and what was not ranked."""
    results = [cell.result for cell in cells]
    scores = " or ".join(dict.fromkeys(score_of(result).name for result in results))
    seeds = " or ".join(map(str, sorted({result.seeds for result in results})))
    counts = " or ".join(map(str, sorted({result.tasks or result.episodes for result in results})))
    of_tasks = all(result.tasks is not None for result in results)
    held_out, unit = ("tasks", "tasks") if of_tasks else ("classes", "episodes")
    text = (
        f"{scores} on {results[0].split} {held_out}, with 95% intervals over seeds ({seeds}) and "
        f"{unit} ({counts}), and distinct support vectors in brackets."
    )
    if any(result.untrained_score is not None for result in results):
        text += " Untrained: the same head with no meta-training."
    if any(result.trivial_score is not None for result in results):
        text += " Trivial: one answer for all queries."
    if any(cell.best for cell in cells):
        text += " Bold: cannot be told from the best (paired, with Holm's correction)."
    if any(result.transductive for result in results):
        text += " Transductive rows are ranked apart."
    if len({cell.pairing for cell in cells}) > len({(cell.column, cell.train) for cell in cells}):
        text += " Rows that met other queries or other classes in a column are ranked apart."
    if any(result.seeds == 1 for result in results):
        text += f" The interval of one seed covers {unit} alone."
    if any(cell.gap_to_best and not cell.gap_to_best.covers_seeds for cell in cells):
        text += " One seed does not rank methods, unless several of the other show their spread."
    return text
