"""The commands that `doors.py` times."""

import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from doors_inputs import EXAMPLES, NOUNS, STEPS, Workspace
from doors_measures import Cell, busy_seconds, cache_with_only, least_of, run_python, run_sdkt_here

FLOOR = "import torch"


@dataclass(frozen=True)
class Command:
    """One use of `sdkt`, which runs in an empty folder.

    Attributes:
        line: its words. `{NAME}` stands for that attribute of the workspace, and `{NAME:copy}` for
            a copy of it that the command may change.
        usual, unit: how large its work usually is. With no `usual`, it has only one size.
        needs: attributes of the workspace that must have been made, since that fills a cache.
        cached: the folders of `SDKT_CACHE` that it starts with; with None, all.
        starts_ray: it does not wait for Ray's workers, so the whole machine's CPU time counts. Its
            memory is still that of its largest process.
    """

    name: str
    line: str
    usual: int | None = None
    unit: str = ""
    modality: str = "table"
    needs: tuple[str, ...] = ()
    cached: tuple[str, ...] | None = None
    starts_ray: bool = False

    @property
    def grows(self) -> bool:
        return self.usual is not None

    def measure(self, workspace: Workspace, repeats: int) -> Cell:
        def run_both(words: list[str], folder: Path, variables: dict[str, str]) -> Any:
            floor = run_python(["-c", FLOOR], folder, {})
            before = busy_seconds()
            own = run_python(["-m", "sdkt_plugin", *words], folder, variables)
            seconds = busy_seconds() - before if self.starts_ray else own.seconds
            return seconds, own.megabytes, floor.seconds

        self._make_inputs(workspace)
        one_round = partial(self._once, workspace, run_both)
        seconds, megabytes, floor_seconds = least_of(one_round, repeats)
        return Cell(
            amount=f"{workspace.scaled(self.usual):,} {self.unit}" if self.usual else self.unit,
            seconds=seconds,
            megabytes=megabytes,
            floor=f"`{FLOOR}`",
            floor_seconds=floor_seconds,
        )

    def rehearse(self, workspace: Workspace) -> None:
        self._make_inputs(workspace)
        self._once(workspace, run_sdkt_here)

    def _make_inputs(self, workspace: Workspace) -> None:
        for name in (*self.needs, *re.findall(r"{(\w+)", self.line)):
            getattr(workspace, name)

    def _once(self, workspace: Workspace, run: Callable[..., Any]) -> Any:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            words = [w for word in self.line.split() for w in _expanded(word, workspace, folder)]
            variables = {} if self.cached is None else cache_with_only(self.cached, folder)
            return run(words, folder, variables)


def _expanded(word: str, workspace: Workspace, folder: Path) -> list[str]:
    if not word.startswith("{"):
        return [word]
    name, _, copy = word.strip("{}").partition(":")
    value = getattr(workspace, name)
    if copy:
        value = shutil.copytree(value, folder / "copies" / value.name)
    return value if isinstance(value, list) else [str(value)]


def _commands_of(modality: str) -> list[Command]:
    """List the commands that take examples of one modality, or a model or a run of them."""
    nouns = NOUNS[modality]

    def command(name: str, line: str, usual: int | None, unit: str, **options: Any) -> Command:
        return Command(f"{name} ({modality})", line, usual, unit, modality, **options)

    one = f"1 {nouns.removesuffix('s')}"
    predict = "predict {model} {one} --device cpu"
    fit = "fit {labelled} {fit_flags} --out model.sdkt"
    test = "eval {model} --dataset {new} --device cpu"
    episodes = "{episode_flags} --no-tracking"
    return [
        command("`sdkt predict` one", predict, None, one),
        command("`sdkt predict`, empty cache", predict, None, one, cached=()),
        command(
            "`sdkt predict --html`",
            "predict {model} {new} --html page.html --device cpu",
            EXAMPLES,
            nouns,
        ),
        command("`sdkt fit`, all cached", fit, EXAMPLES, nouns, needs=("model",)),
        command("`sdkt fit`, empty cache", fit, EXAMPLES, nouns, cached=()),
        # Its examples are new, so their features must not be known from an earlier round.
        command("`sdkt eval MODEL`", test, EXAMPLES, nouns, cached=("networks",)),
        command("`sdkt explain MODEL`", "explain {model} --html page.html", EXAMPLES, nouns),
        command("`sdkt export`", "export {model} --out model.onnx", EXAMPLES, nouns),
        command("`sdkt run`", "run {run_flags}", STEPS, "steps and episodes", needs=("run",)),
        command(
            "`sdkt eval RUN`", f"eval {{run:copy}} --strategy gp {episodes}", STEPS, "episodes"
        ),
        command(
            "`sdkt frontier`", f"frontier {{run:copy}} --budget 3 {episodes}", STEPS, "episodes"
        ),
        command("`sdkt explain RUN`", f"explain {{run:copy}} {episodes}", STEPS, "episodes"),
    ]


_OF_BENCH = (STEPS, "episodes in each of 4 runs")

COMMANDS = [
    Command("`sdkt --help`", "--help"),
    Command("`sdkt list`", "list"),
    Command("`sdkt check`", "check rvm-shared --kind strategy", unit="one strategy"),
    *(command for modality in NOUNS for command in _commands_of(modality)),
    Command(
        "`sdkt data prepare`", "data prepare letter --from {letters} --data-root .", 2000, "rows"
    ),
    Command("`sdkt bench`", "bench {bench}", *_OF_BENCH),
    Command(
        "`sdkt reproduce`",
        "reproduce omniglot --quick --method sparse-dkt {reproduction_flags}",
        STEPS,
        "steps and episodes",
    ),
    Command("`sdkt episodes export`", "episodes export {bench} --out episodes", STEPS, "episodes"),
    Command(
        "`sdkt results export`", "results export {bench} r.json --out {bench_runs}", *_OF_BENCH
    ),
    Command("`sdkt results merge`", "results merge {bench_results} --out all.json", *_OF_BENCH),
    Command("`sdkt results show`", "results show {bench_results}", *_OF_BENCH),
    Command("`sdkt compare`", "compare --tracking-uri {bench_store} --out compared", *_OF_BENCH),
    Command("`sdkt sync`", "sync {bench_runs:copy} --tracking-uri sqlite:///new.db", *_OF_BENCH),
    Command(
        "`sdkt sweep`",
        "sweep sparsity --run {run:copy} --num-samples 3 {episode_flags}",
        STEPS,
        "episodes a trial",
        starts_ray=True,
    ),
]
