"""The shipped benches that docs/results.md reports, kept here episode by episode.

    python benchmarks/benches.py measure omniglot    # runs and stores what is not stored yet
    python benchmarks/benches.py show omniglot       # the table, from what is stored

`measure` is `sdkt bench` a method and seed at a time. Several may run at once.
"""

import argparse
import json
import os
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from solver_measures import print_table

from sdkt_plugin import Result, registry, run_bench
from sdkt_plugin.base.folders import locked
from sdkt_plugin.base.storage import write_text
from sdkt_plugin.cli import keep_freed_memory
from sdkt_plugin.config.bench_spec import BenchSpec, load_bench, shipped_benches
from sdkt_plugin.records.pooling import difference
from sdkt_plugin.reports.files import write_bench
from sdkt_plugin.reports.pivot import Cell
from sdkt_plugin.reports.pivot_text import as_markdown
from sdkt_plugin.reports.result_table import percent
from sdkt_plugin.studies import reproduction
from sdkt_plugin.studies.bench.ledger import Ledger
from sdkt_plugin.studies.bench.outcome import cells_of
from sdkt_plugin.studies.bench.plan import Plan, Test

STORE = Path(__file__).absolute().parent / "results"
# What docs/results.md adds to each with --set.
CHANGES = {"omniglot": {"maml.episodes": 200}}
# Known from the plan, or a folder of the machine that made it.
NOT_STORED = ("config", "curves", "dataset", "run_dir", "id", "notes")


def path_of(bench: str, method: str, seed: int) -> Path:
    return STORE / f"bench-{bench}" / f"{method}-seed{seed}.jsonl"


def only(spec: BenchSpec, method: str, seed: int) -> BenchSpec:
    return spec.pinned({"method": method, "seed": seed}, seeds=1)


def line_of(test: Test, result: Result) -> str:
    queries = result.ways * result.queries
    kept = {k: v for k, v in asdict(result).items() if k not in NOT_STORED and v is not None}
    right = [round(queries * accuracy) for accuracy in result.curves["per_episode"]]
    line = {"row": test.entry.name, "column": test.column.title, **kept, "right": right}
    return json.dumps(line, separators=(",", ":")) + "\n"


def measure(spec: BenchSpec, out: Path, seeds: list[int]) -> None:
    keep_freed_memory()
    for seed in seeds or spec.seeds:
        for method in dict.fromkeys(str(entry.method) for entry in spec.methods):
            path, part = path_of(spec.name, method, seed), only(spec, method, seed)
            with locked(out / ".claims" / spec.name / path.stem, wait=False) as ours:
                if ours and not path.exists() and not run_bench(part, out).failures:
                    results = Ledger(Plan(part), out).results
                    write_text(path, "".join(line_of(*each) for each in results.items()))


def stored(spec: BenchSpec) -> list[Cell]:
    with TemporaryDirectory() as empty, chdir(empty):  # A plan only asks that its folders exist.
        for entry in spec.test:
            if entry.dataset not in registry.datasets:
                os.mkdir(entry.dataset)
        plan = Plan(spec)
    lines = {}
    for path in STORE.glob(f"bench-{spec.name}/*.jsonl"):
        for line in map(json.loads, path.read_text().splitlines()):
            lines[line.pop("row"), line.pop("column"), line["seed"]] = line
    results, unknown = {}, ("strategy", "backend", "support_vectors", "support_vectors_per_head")
    for test in plan.tests:
        if line := lines.get((test.entry.name, test.column.title, test.config.seed)):
            curves = {
                "per_episode": [n / line["ways"] / line["queries"] for n in line.pop("right")]
            }
            known = {"config": test.config.to_dict(), "dataset": test.column.data, "run_dir": ""}
            results[test] = Result(**dict.fromkeys(unknown) | line | known, curves=curves)
    return cells_of(plan, results)


def leads(cells: list[Cell], leader: str) -> None:
    """One row's paired lead over each of the others."""
    own = {cell.column: cell for cell in cells if cell.method == leader}
    rows: dict[str, list[str]] = {}
    for cell in cells:
        if cell.method != leader and (gap := difference(own[cell.column].scores, cell.scores)):
            rows.setdefault(cell.method, []).append(percent(gap.mean, gap.half_width()))
    print_table(f"{leader} minus", ["", *own], [[name, *gaps] for name, gaps in rows.items()])


def show(spec: BenchSpec, out: Path) -> None:
    print(as_markdown(cells := stored(spec)))
    if spec.name in reproduction.TABLES:
        print_table(
            "As sdkt reproduce prints it", *reproduction.table(reproduction.summarise(cells))
        )
    if spec.name == "domains":
        leads(cells, "feature-transfer")
    print("Tables and plots:", write_bench(out / f"stored-{spec.name}", cells)[0].parent)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["measure", "show"])
    parser.add_argument("bench", choices=shipped_benches())
    parser.add_argument("--out", type=Path, default=Path("runs"))
    parser.add_argument("--seed", type=int, action="append", default=[], help="only these")
    options = parser.parse_args()
    chosen = load_bench(options.bench).pinned(CHANGES.get(options.bench, {}))
    if options.command == "measure":
        measure(chosen, options.out, options.seed)
    else:
        show(chosen, options.out)
