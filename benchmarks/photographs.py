"""The measurements on miniImageNet's Conv4 encoders that docs/results.md reports.

    sdkt reproduce miniimagenet --set preset=cpu --set episode_seed=null --out runs
    python benchmarks/photographs.py measure runs    # stores every result
    python benchmarks/photographs.py tables          # from what is stored

`measure` takes the runs that have finished, and leaves out what is stored already.
"""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from solver_measures import print_table

from sdkt_plugin import Result, configure, run
from sdkt_plugin.engine.evaluation import Tester
from sdkt_plugin.records.pooling import Estimate, difference, estimate, scores_of
from sdkt_plugin.records.run_folder import RESULT
from sdkt_plugin.reports.result_table import percent
from sdkt_plugin.studies import reproduction
from sdkt_plugin.studies.bench.ledger import Ledger
from sdkt_plugin.studies.bench.outcome import cells_of
from sdkt_plugin.studies.bench.plan import Plan

STORE = Path(__file__).parent / "results" / "miniimagenet"
BUDGETS = (2, 4, 7, 14)
BEFORE = "pretrain"
OURS = "sparse-dkt-shared"
ENCODERS = (BEFORE, OURS)
UNMIRRORED = ("feature-transfer", "dkt", OURS)
# The first stage's weights. Episodes only give the batch norms their statistics.
UNTRAINED = {"steps": 60, "lr": 1e-12, "kernel_lr": 0.0}


def store(result: Result, path: Path) -> None:
    """Without the folders of the machine that made it."""
    config = result.config | {"data_root": None}
    portable = replace(result, run_dir=Path(result.run_dir).name, config=config)
    RESULT.write_json(path, asdict(portable))


def stored(part: str, name: str = "*") -> list[Result]:
    paths = sorted(STORE.glob(f"{part}/{name}-seed?.json"))
    return [Result(**RESULT.read_json(path)) for path in paths]


def planned() -> Plan:
    return Plan(reproduction.bench_of("miniimagenet", {"preset": "cpu", "episode_seed": None})[0])


def finished(runs: Path) -> Iterable[Result]:
    return Ledger(planned(), runs).results.values()


def measure_budgets(result: Result, encoder: str) -> None:
    """Each budget from the empty model, with its settings tuned on the validation classes."""
    paths = {n: STORE / "budgets" / f"{encoder}-{n}-seed{result.seed}.json" for n in BUDGETS}
    if all(map(Path.exists, paths.values())):
        return
    if encoder == BEFORE:
        config = configure(result.config, **UNTRAINED, episodes=1, tune=False, val_episodes=1)
        result = replace(result, run_dir=run(config, Path(result.run_dir).parent).run_dir)
    usual = {key: result.config[key] for key in ("episodes", "val_episodes")}
    tester = Tester.open(result.run_dir, usual)
    for budget, path in paths.items():
        store(tester.test({"strategy": "rvm-shared", "max_vectors": budget, "tune": True}), path)


def measure(runs: Path) -> None:
    for result in finished(runs):
        name = f"{result.method}-seed{result.seed}.json"
        store(result, STORE / "table" / name)
        if result.method in UNMIRRORED and not (STORE / "unmirrored" / name).exists():
            store(
                Tester.open(result.run_dir, {"mirror": False}).test(), STORE / "unmirrored" / name
            )
        if result.method == OURS:
            for encoder in ENCODERS:
                measure_budgets(result, encoder)


def with_interval(found: Estimate | None) -> str:
    return percent(found.mean, found.half_width()) if found else "-"


def pooled(results: Sequence[Result]) -> str:
    return with_interval(estimate(scores_of(results)))


def tables() -> None:
    plan, known = planned(), {(r.method, r.seed): r for r in stored("table")}
    found = {test: known.get((test.config.method, test.config.seed)) for test in plan.tests}
    rows = reproduction.summarise(cells_of(plan, {t: r for t, r in found.items() if r}))
    print_table(f"Table 2, seeds: {[row.seeds for row in rows]}", *reproduction.table(rows))

    cells = [[m, pooled(stored("unmirrored", m))] for m in UNMIRRORED]
    print_table("With mirror=false", ["method", "accuracy %"], cells)
    cells = [
        [
            str(r.seed),
            percent(r.accuracy, r.accuracy_ci95),
            f"{(r.train_seconds + r.test_seconds) / 60:.0f}",
        ]
        for r in stored("table", OURS)
    ]
    print_table(OURS, ["seed", "accuracy %", "minutes"], cells)

    found = {e: [stored("budgets", f"{e}-{n}") for n in BUDGETS] for e in ENCODERS}
    cells = [[name, *map(pooled, each)] for name, each in found.items()]
    for name in ENCODERS[1:]:
        pairs = list(zip(found[name], found[BEFORE], strict=True))
        gains = (with_interval(difference(*map(scores_of, pair))) for pair in pairs)
        cells.append([f"{name} minus {BEFORE}", *gains])
        by_seed = (zip(*pair, strict=True) for pair in pairs)
        each = (", ".join(f"{100 * (a.merit - b.merit):+.2f}" for a, b in p) for p in by_seed)
        cells.append(["by seed", *each])
    print_table("rvm-shared at each budget", ["encoder", *map(str, BUDGETS)], cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    measuring = commands.add_parser("measure")
    measuring.add_argument("runs", type=Path)
    measuring.set_defaults(command=measure)
    commands.add_parser("tables").set_defaults(command=tables)
    options = vars(parser.parse_args())
    options.pop("command")(**options)
