"""Results as rows of text."""

from collections.abc import Sequence

from sdkt_plugin.records.result import Result


def by_protocol(results: Sequence[Result]) -> dict[str, list[Result]]:
    """The results that may share a table, under its title."""
    groups: dict[str, list[Result]] = {}
    for r in results:
        task = f"{r.shots} support points" if r.regression else f"{r.ways}-way {r.shots}-shot"
        title = f"{r.dataset}, {task}, {r.backbone}, {r.episodes} {r.split} episodes"
        groups.setdefault(title, []).append(r)
    return groups


def result_table(results: Sequence[Result]) -> tuple[list[str], list[list[str]]]:
    """The header and rows for results of one protocol."""
    metrics = (
        ["MSE", "NLL", "95% coverage"] if results[0].regression else ["accuracy %", "NLL", "ECE"]
    )
    header = ["method", *metrics, f"vectors of {results[0].support_size}", "a head"]
    return header, [_row(result) for result in results]


def number(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def percent(mean: float | None, interval: float | None) -> str:
    return "-" if mean is None else f"{100 * mean:.2f} ± {100 * (interval or 0):.2f}"


def _row(r: Result) -> list[str]:
    if r.regression:
        metrics = [f"{r.mse:.4f} ± {r.mse_ci95:.4f}", number(r.nll, 3), number(r.coverage95, 3)]
    else:
        metrics = [percent(r.accuracy, r.accuracy_ci95), number(r.nll, 3), number(r.ece, 3)]
    name = f"{r.label}, transductive" if r.transductive else r.label
    return [name, *metrics, number(r.support_vectors, 1), number(r.support_vectors_per_head, 1)]
