"""The Python entry points that train and test on episodes. All work on the embedded digits."""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

from doors_calls import Call, Contest, Timed, timed
from doors_inputs import BENCH_METHODS, BENCH_SEEDS, BENCH_SHOTS, STEPS, Workspace

import sdkt_plugin


def _in_an_empty_folder(work: Callable[[Path], object]) -> Timed:
    """Time work in a new folder each time, since it would reuse the results in an old one."""

    def afresh() -> None:
        with tempfile.TemporaryDirectory() as folder:
            work(Path(folder))

    return timed(afresh)


def _run(workspace: Workspace, method: str, out: Path, seed: int = 0) -> object:
    """Do one of the runs of the workspace's bench."""
    sizes = workspace.bench_sizes | {"shots": BENCH_SHOTS}
    config = sdkt_plugin.configure(sizes, dataset="digits", method=method, seed=seed, device="cpu")
    return sdkt_plugin.run(config, out)


def running(method: str, workspace: Workspace) -> Contest:
    return Contest(
        amount=f"{workspace.scaled(STEPS):,} steps and episodes",
        ours=_in_an_empty_folder(partial(_run, workspace, method)),
        floor="`dkt`",
        theirs=_in_an_empty_folder(partial(_run, workspace, "dkt")),
    )


def evaluating(strategy: str, workspace: Workspace) -> Contest:
    trained = next(workspace.bench_runs.glob("digits-sparse-dkt-shared-*"))
    episodes = workspace.scaled(STEPS)

    def test(strategy: str) -> float:
        changes = {"strategy": strategy, "shots": 50, "episodes": episodes, "device": "cpu"}
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copytree(trained, Path(folder, trained.name))
            return timed(partial(sdkt_plugin.evaluate, copy, changes))()

    return Contest(
        amount=f"{episodes:,} episodes of 50 shots",
        ours=partial(test, strategy),
        floor="`gp`",
        theirs=partial(test, "gp"),
    )


def benching(workspace: Workspace) -> Contest:
    def each_alone(out: Path) -> None:
        for method, seed in product(BENCH_METHODS, BENCH_SEEDS):
            _run(workspace, method, out, seed)

    return Contest(
        amount=f"{workspace.scaled(STEPS):,} episodes in each of 4 runs",
        ours=_in_an_empty_folder(partial(sdkt_plugin.run_bench, workspace.bench)),
        floor="`run` four times",
        theirs=_in_an_empty_folder(each_alone),
    )


_HEADS = ("shared", "adapted")

RUNS = [
    *(Call(f"`run`, `sparse-dkt-{h}`", partial(running, f"sparse-dkt-{h}")) for h in _HEADS),
    *(Call(f"`evaluate`, `rvm-{h}`", partial(evaluating, f"rvm-{h}")) for h in _HEADS),
    Call("`run_bench`", benching),
]
