"""`rvm-adapted` with its defaults, beside tuned rivals, on images, text and tables.

    python benchmarks/compare_heads.py FOLDER DATA    # measures what is not stored
    python benchmarks/compare_heads.py                # prints what is stored

FOLDER is that of domains.py. DATA holds text/banking77/ and text/clinc150/, tasks/school.csv.xz and
letter/letter-recognition.data.xz.
"""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from heads import measures, problems, rivals
from heads.small_tables import CHOSEN_ON
from solver_measures import print_table

from sdkt_plugin import AdaptedRVM, registry
from sdkt_plugin.base.storage import Format
from sdkt_plugin.records.metrics import interval95

STORE = Path(__file__).parent / "results" / "heads"
FIGURES = Format("sdkt-head-figures", 1)
OURS = "rvm-adapted"
# The sets that the head's constants were chosen on, which no mean of "the others" includes.
TUNED_ON = ("rsscn7", "sign-digits", "banking77", *CHOSEN_ON)

Measure = Callable[[problems.Problem], list[measures.Figures]]
# For each problem, the values of each figure over the draws.
Stored = dict[str, dict[str, list[float]]]


def each_draw(measure: Callable[..., measures.Figures], head: object, most: int | None = None):
    """Return what measures a head on the first `most` draws of a problem."""
    return lambda problem: [measure(head, draw) for draw in problem.draws()[:most]]


def strategy(name: str, **settings: object) -> Measure:
    return each_draw(measures.of_strategy, registry.strategies.load(name)(**settings))


def rival(answer: Callable[[problems.Draw], torch.Tensor]) -> Measure:
    return each_draw(measures.of_rival, answer)


def with_five_a_class(name: str, problem: problems.Problem) -> list[measures.Figures]:
    """Measure another strategy at the default budget of ours."""
    ways = int(problem.draws()[0].y.max()) + 1
    return strategy(name, max_vectors=max(5 * ways, 25))(problem)


def measure(study: str, found: Iterable[problems.Problem], heads: dict[str, Measure]) -> None:
    """Measure each head on each problem, unless that is stored."""
    for problem in found:
        for label, measure_head in heads.items():
            path = STORE / study / f"{label}.json"
            stored = FIGURES.read_json(path) if path.exists() else {}
            if problem.name not in stored:
                rows = measure_head(problem)
                stored[problem.name] = {k: [round(row[k], 4) for row in rows] for k in rows[0]}
                FIGURES.write_json(path, stored)


def measure_all(folder: Path, data: Path) -> None:
    ours = {OURS: strategy(OURS)}
    dense = {"probe": rival(rivals.probe), "gp": rival(rivals.gp)}
    on_tables = {"svc": rival(rivals.svc), "forest": rival(rivals.forest)}
    other_examples = {
        "random examples": each_draw(measures.of_strategy, measures.RandomExamples()),
        "k-medoids-adapted": partial(with_five_a_class, "k-medoids-adapted"),
        "rvm-shared": partial(with_five_a_class, "rvm-shared"),
    }
    measure("tables", problems.small_tables(data), ours | on_tables)
    measure("merged", problems.merged(folder), ours | dense | other_examples)
    measure("text", problems.text(data), ours | dense)
    measure("images", problems.images(folder), ours | dense)
    evidence = {
        "top evidence": each_draw(measures.of_evidence, AdaptedRVM(), 3),
        "refits": each_draw(measures.of_refits, AdaptedRVM(), 1),
    }
    measure("evidence", (p for p in problems.images(folder) if p.name.endswith(", 50")), evidence)


def stored(study: str) -> dict[str, Stored]:
    """Return the stored figures of each head of a study, ours first."""
    paths = sorted((STORE / study).glob("*.json"), key=lambda path: (path.stem != OURS, path.stem))
    return {path.stem: FIGURES.read_json(path) for path in paths}


def print_study(study: str, figure: str) -> None:
    """Print one row a problem, and each rival's paired difference from ours with its interval."""
    heads = {
        label: {
            name: 100 * torch.tensor(own[figure]) for name, own in each.items() if figure in own
        }
        for label, each in stored(study).items()
    }
    heads = {label: each for label, each in heads.items() if each}
    kept = {name: fmean(own["kept"]) for name, own in stored(study)[OURS].items()}

    def row(title: str, names: list[str]) -> list[str]:
        cells = [title, f"{fmean(kept[name] for name in names):.1f}"]
        ours = torch.stack([heads[OURS][name] for name in names]).mean(0)
        for label, each in heads.items():
            if not each.keys() >= set(names):
                cells.append("")
                continue
            own = torch.stack([each[name] for name in names]).mean(0)
            interval = f" ± {interval95(own - ours):.1f}" * (len(own) > 1)
            gap = "" if label == OURS else f" ({(own - ours).mean():+.1f}{interval})"
            cells.append(f"{own.mean():.1f}{gap}")
        return cells

    others = [name for name in kept if name.split(",")[0] not in TUNED_ON]
    rows = [row(name + " *" * (name not in others), [name]) for name in kept]
    rows += [row("mean", list(kept)), row("mean without *", others)]
    if study == "images":
        for shots in (", 5", ", 20", ", 50"):
            rows.append(row(f"mean{shots}", [name for name in kept if name.endswith(shots)]))
            rows.append(row(f"without *{shots}", [name for name in others if name.endswith(shots)]))
    print_table(f"{study}: {figure} in % (* was tuned on)", ["", "kept a class", *heads], rows)


def print_all() -> None:
    for study in ("images", "merged", "text", "tables"):
        print_study(study, "accuracy")
    print_study("merged", "own_kind")
    rows, names = [], []
    for each in stored("evidence").values():
        names = list(each)
        for figure in each[names[0]]:
            rows.append([figure, *(f"{fmean(each[name][figure]):,.3f}" for name in names)])
    print_table("evidence", ["", *names], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", type=Path, nargs="*", metavar="FOLDER DATA")
    if paths := parser.parse_args().paths:
        with torch.no_grad():
            measure_all(*paths)
    print_all()
