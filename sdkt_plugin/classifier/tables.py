"""Fits and verdicts as plain data, as rows of text, and as CSV."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from sdkt_plugin.base.csv_file import write_rows
from sdkt_plugin.explain.verdicts import Verdict
from sdkt_plugin.reports.result_table import number

Table = tuple[list[str], list[list[str]]]


def verdict_record(verdict: Verdict) -> dict[str, Any]:
    """One entry of `sdkt predict --json`."""
    return {
        "path": verdict.query.name,
        "label": verdict.label,
        "probability": verdict.probability,
        "unlike_every_class": verdict.novel,
        "score": verdict.score,
        "intercept": verdict.intercept,
        "evidence": [
            {"path": e.item.name, "label": e.item.label, "contribution": e.contribution}
            for e in verdict.evidence
        ],
        "rest": verdict.rest,
    }


def verdict_table(verdicts: Iterable[Verdict]) -> Table:
    rows = []
    for v in verdicts:
        note = "unlike every class" if v.novel else "unsure" if v.unsure else ""
        top = "".join(
            f"{e.relation} {e.item.name} ({e.contribution:+.2f})" for e in v.in_favour[:1]
        )
        rows.append([v.query.name, v.label, f"{v.probability:.3f}", note, top])
    return ["image", "label", "probability", "note", "top evidence"], rows


def write_csv(verdicts: Iterable[Verdict], path: Path, evidence: int) -> None:
    """One row an image, with three columns for each of `evidence` contributions."""
    columns = ["path", "label", "probability", "unlike_every_class"]
    numbered = [
        f"evidence_{rank + 1}_{name}"
        for rank in range(evidence)
        for name in ("path", "label", "contribution")
    ]

    def row(verdict: Verdict) -> list[Any]:
        record = verdict_record(verdict)
        cells = [record[name] for name in columns]
        cells += [cell for entry in record["evidence"] for cell in entry.values()]
        return cells + [""] * (len(columns + numbered) - len(cells))

    write_rows(path, chain([columns + numbered], map(row, verdicts)))


def score_table(summary: Mapping[str, Any]) -> Table:
    """Recall by class and the two accuracies, from `Fitted.summary`."""

    def percents(measure: str, name: str | None = None) -> list[str]:
        found = [scores and scores[measure] for scores in (summary["sparse"], summary["gp"])]
        shares = [value[name] if value and name else value for value in found]
        return [number(share and 100 * share, 1) for share in shares]

    sizes, kept = summary["classes"], Counter(image["label"] for image in summary["kept"])
    rows = [
        [f"recall of {name}", str(size), str(kept[name]), *percents("recall", name)]
        for name, size in sizes.items()
    ]
    rows.append(["accuracy", str(sum(sizes.values())), str(kept.total()), *percents("accuracy")])
    rows.append(["balanced accuracy", "", "", *percents("balanced_accuracy")])
    return ["", "images", "kept", "this model %", "full GP %"], rows
