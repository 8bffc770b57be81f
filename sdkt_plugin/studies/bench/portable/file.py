"""The stored form of a bench's results: JSON with one column, training or test on each line.

A new test is a new line, so the file diffs well. It is small because a test stores only the keys in
which its config differs from its training's, and an accuracy as the number of right answers.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.settings import PositiveInt, validate
from sdkt_plugin.base.storage import Format, atomic_path, fingerprint
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.records.result import Result
from sdkt_plugin.records.scores import score_of
from sdkt_plugin.studies.bench.portable.recipes import (
    ColumnHeading,
    MeasuredTest,
    Recipe,
    TrainingRecipe,
)

BENCH_RESULTS = Format("sdkt-bench-results", 3)

# The fields of a result that are stored in another way, or that only its run folder has a use for.
_NOT_STORED = ("config", "curves", "run_dir", "id", "item_coding")
# As many as a float32 holds, which is what a network computes in.
_SIGNIFICANT_DIGITS = 7


@dataclass(frozen=True, kw_only=True)
class _TestLine:
    """One test, as its line holds it.

    Attributes:
        training: the key of its recipe among the file's `trainings`.
        config: the keys in which its config differs from that recipe's.
        result: the fields of its `Result` that are neither None nor at their default.
        scores: the result's curves whose names start with `per_`, such as `per_episode`.
        tasks: for `per_task`, the key of the tasks' names among the file's `task_names`.
        out_of: what each of those scores is to be divided by.
    """

    row: str
    train: str | None = None
    column: str
    training: str | None = None
    config: dict[str, Any]
    result: dict[str, Any]
    tasks: str | None = None
    out_of: PositiveInt = 1
    scores: dict[str, list[float]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class _Content:
    """All that the file holds besides its format."""

    name: str
    reference: str | None
    rows: list[str]
    columns: list[ColumnHeading]
    trainings: dict[str, TrainingRecipe]
    task_names: dict[str, list[str]] = field(default_factory=dict)
    tests: list[_TestLine]


def read_results(path: Path) -> dict[str, Any]:
    """Read a file, and return the fields of its `BenchResults`."""
    stored = BENCH_RESULTS.read_json(path)
    try:
        content = validate(_Content, stored, "the file")
        tests = [_from_line(line, content) for line in content.tests]
    except SdktError as error:
        raise SdktError(
            f"{path} is damaged ({error}); restore it from a copy, or export it again"
        ) from error
    return {
        "name": content.name,
        "reference": content.reference,
        "rows": content.rows,
        "columns": content.columns,
        "tests": tests,
    }


def write_results(
    path: Path,
    *,
    name: str,
    reference: str | None,
    rows: Sequence[str],
    columns: Sequence[ColumnHeading],
    tests: Sequence[MeasuredTest],
    overwrite: bool,
) -> None:
    """Write the fields of a `BenchResults`. Only `overwrite` replaces a file that is there."""
    recipes = [test.recipe.training for test in tests if test.recipe.training]
    trainings = {_key_of(recipe): _without_defaults(recipe) for recipe in recipes}
    scored = [list(test.result.task_scores) for test in tests if test.result.task_scores]
    task_names = {_key_of_names(names): names for names in scored}
    parts = {
        "format": _compact(BENCH_RESULTS.name),
        "format_version": _compact(BENCH_RESULTS.version),
        "name": _compact(name),
        "reference": _compact(reference),
        "rows": _compact(list(rows)),
        "columns": _on_lines("[", (_compact(asdict(column)) for column in columns), "]"),
        "trainings": _by_key(trainings),
        "task_names": _by_key(task_names),
        "tests": _on_lines("[", (_compact(_without_defaults(_to_line(t))) for t in tests), "]"),
    }
    text = _on_lines("{", (f'"{key}": {part}' for key, part in parts.items()), "}")
    with atomic_path(path, overwrite=overwrite) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8", newline="")


def _to_line(test: MeasuredTest) -> _TestLine:
    recipe = test.recipe
    result = test.result
    inherited = recipe.training.config if recipe.training else {}
    curves = {name: values for name, values in result.curves.items() if name.startswith("per_")}
    if result.task_scores:
        curves["per_task"] = list(result.task_scores.values())
    queries = max(result.ways * result.queries, 1)
    values = [value for curve in curves.values() for value in curve]
    if all(abs(value * queries - round(value * queries, 0)) < 1e-9 for value in values):
        out_of = queries
        scores = {name: [round(value * queries) for value in curves[name]] for name in curves}
    else:
        out_of = 1
        scores = {name: list(map(_rounded, curves[name])) for name in curves}
    return _TestLine(
        row=recipe.row,
        train=recipe.train,
        column=recipe.column,
        training=_key_of(recipe.training) if recipe.training else None,
        config={k: v for k, v in recipe.config.items() if k not in inherited or v != inherited[k]},
        result={k: v for k, v in _without_defaults(result).items() if k not in _NOT_STORED},
        tasks=_key_of_names(list(result.task_scores)) if result.task_scores else None,
        out_of=out_of,
        scores=scores,
    )


def _from_line(line: _TestLine, content: _Content) -> MeasuredTest:
    place = f"the test of {line.row!r} in {line.column}"
    training = content.trainings.get(line.training or "")
    is_listed = line.row in content.rows and any(c.title == line.column for c in content.columns)
    if not is_listed or (line.training and not training):
        raise SdktError(f"{place} names a row, a column or a training that is not listed")
    # Reading a config upgrades it, so that it compares equal to the same one made today.
    inherited = training.config if training else {}
    config = RunConfig.from_stored(inherited | line.config, place).to_dict()
    if training:
        training = replace(training, config=RunConfig.from_stored(inherited, place).to_dict())

    absent = {each.name: None for each in fields(Result) if _default_of(each) is MISSING}
    curves: dict[str, Any] = {k: [n / line.out_of for n in v] for k, v in line.scores.items()}
    if "per_task" in curves:
        names = content.task_names.get(line.tasks or "", [])
        if len(names) != len(curves["per_task"]):
            raise SdktError(f"{place} has scores of tasks that are not listed")
        curves["per_task"] = dict(zip(names, curves["per_task"], strict=True))
    restored = {
        "config": config,
        "curves": curves,
        "run_dir": "",
        "id": fingerprint([line.row, line.column, line.result])[:32],
    }
    result = validate(Result, absent | line.result | restored, place)
    if score_of(result).value(result) is None:
        raise SdktError(f"{place} has no score")
    recipe = Recipe(
        row=line.row,
        train=line.train,
        column=line.column,
        training=training,
        config=config,
        split=result.split,
        data_stamp=result.data_stamp,
    )
    return MeasuredTest(recipe=recipe, result=result)


def _key_of(training: TrainingRecipe) -> str:
    return fingerprint(vars(training))[:12]


def _key_of_names(task_names: Sequence[str]) -> str:
    return fingerprint(task_names)[:12]


def _without_defaults(record: Any) -> dict[str, Any]:
    """Return the fields of a dataclass that are neither None nor at their default."""
    values = ((each, getattr(record, each.name)) for each in fields(record))
    return {each.name: value for each, value in values if value not in (None, _default_of(each))}


def _default_of(declared: Any) -> Any:
    has_factory = declared.default_factory is not MISSING
    return declared.default_factory() if has_factory else declared.default


def _rounded(value: float) -> float:
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")


def _compact(value: Mapping[str, Any] | Sequence[str] | str | int | None) -> str:
    return json.dumps(value, separators=(",", ":"))


def _by_key(entries: Mapping[str, Any]) -> str:
    return _on_lines("{", (f'"{key}":{_compact(value)}' for key, value in entries.items()), "}")


def _on_lines(opening: str, items: Iterable[str], closing: str) -> str:
    return "\n".join([opening, ",\n".join(items), closing])
