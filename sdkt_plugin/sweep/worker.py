"""What a sweep runs on the nodes of its cluster."""

import os
import socket
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import torch

from sdkt_plugin.base.device import GPU_SHARE
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.folders import locked
from sdkt_plugin.config.resolve import configure
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.engine import runs
from sdkt_plugin.engine.assembly import as_tested
from sdkt_plugin.engine.evaluation import Tester
from sdkt_plugin.engine.experiment import Experiment
from sdkt_plugin.records.result import Result
from sdkt_plugin.records.run_folder import RunFolder, installed_versions
from sdkt_plugin.records.trial import TRAINED
from sdkt_plugin.sweep.checkpoints import Checkpoints
from sdkt_plugin.sweep.resources import Share

# The keys that decide which data a tester loads, and all that decide what a run needs of a node.
_DATA_KEYS = ("dataset", "data_root", "skip_unreadable")
_UNTRAINED: dict[str, Any] = {"steps": 0, "train_stages": [], "init_run": None}
_NEEDS = (
    *_DATA_KEYS,
    *("method", "strategy", "backbone", "image_size", "ways", "shots", "queries"),
    *("train_ways", "train_shots", "train_queries", "init_run"),
)


@dataclass(frozen=True)
class Job:
    """Measure one trial on one split, after whatever training it still lacks."""

    number: int
    split: Literal["val", "test"]
    configs: list[RunConfig]
    run_folders: list[str]
    checkpoints: Checkpoints
    share: Share


@dataclass(frozen=True)
class News:
    """What a job tells of itself. The last news has its `results` or its `error`.

    Attributes:
        rows: of the first seed's history, the only one that curves and early stopping follow.
        transductive: whether the method that the rows are of is.
        train_seconds, test_seconds: spent since the news before.
    """

    placement: dict[str, Any] | None = None
    versions: dict[str, str] = field(default_factory=dict)
    rows: list[dict[str, float]] = field(default_factory=list)
    transductive: bool = False
    results: list[Result] = field(default_factory=list)
    error: str | None = None
    train_seconds: float = 0.0
    test_seconds: float = 0.0


def work(job: Job, node: str, report: Callable[[News], None]) -> None:
    """Do a job. Its own errors are reported, not raised, since Ray would try it again."""
    torch.set_num_threads(job.share.cpus)
    os.environ[GPU_SHARE] = str(job.share.gpus or 1)
    if not job.share.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    placement = {
        "host": socket.gethostname(),
        "node": node,
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", ""),
        "threads": torch.get_num_threads(),
    }
    report(News(placement, installed_versions()))
    try:
        results = [_measure(job, seed, report) for seed in range(len(job.configs))]
    except Exception as error:
        report(News(error=f"{describe(error)}\n\n{traceback.format_exc()}"))
    else:
        report(News(results=results, test_seconds=sum(r.test_seconds for r in results)))


def describe(error: BaseException) -> str:
    """An error in one line."""
    kind = "" if isinstance(error, SdktError) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split())


@dataclass(frozen=True)
class Needs:
    """What a node must have. `pretrained` describes a trained run's backbone to spare the hub."""

    configs: list[RunConfig]
    pretrained: Any = None

    @classmethod
    def of(cls, configs: Iterable[RunConfig], trained: runs.Run | None) -> "Needs":
        """One config for each combination of plugins, data and protocol."""
        found: dict[tuple[Any, ...], RunConfig] = {}
        for config in configs:
            shapes = [
                (s.train_ways, s.train_shots, s.train_queries, s.image_sizes)
                for s in config.stages()
            ]
            needs = (
                config.settings.get("kernel"),
                *shapes,
                *(getattr(config, key) for key in _NEEDS),
            )
            # A trained run has no need of the training classes.
            found.setdefault(needs, replace(config, **_UNTRAINED) if trained else config)
        return cls(list(found.values()), trained and runs.describe(trained.method)["pretrained"])


def check_needs(needs: Needs) -> None:
    """Raise if this node lacks a plugin or data. It also decodes the data, once for all trials."""
    for config in needs.configs:
        try:
            Experiment(configure(config.to_dict(), device="cpu"), pretrained=needs.pretrained)
        except SdktError:
            raise
        except Exception:  # A fault of one method, which should fail its own trials and no others.
            continue


def check_node(needs: Needs, checkpoints: Checkpoints, marker: str) -> str | None:
    """Why this node of a cluster cannot run the sweep, if it cannot."""
    try:
        if not checkpoints.holds(marker):
            return f"it does not see {checkpoints.root}; give --storage a shared folder or a bucket"
        check_needs(needs)
    except SdktError as error:
        return str(error)
    return None


def _measure(job: Job, seed: int, report: Callable[[News], None]) -> Result:
    config, name, checkpoints = job.configs[seed], job.run_folders[seed], job.checkpoints
    folder = checkpoints.workplace(name)
    try:
        # A trial that was given up for lost may not have noticed yet, and may still be writing.
        with locked(folder.path, wait=True):
            checkpoints.pull(name, folder)
            if not folder.weights_path.exists():
                _train(job, seed, folder, report)
        data = tuple((key, getattr(config, key)) for key in (*_DATA_KEYS, "device"))
        result = _tester(folder.path, folder.id(), data).test(config.to_dict(), job.split)
    finally:
        if name != TRAINED:
            checkpoints.release(name)
    return replace(result, run_dir=checkpoints.where(name))


def _train(job: Job, seed: int, folder: RunFolder, report: Callable[[News], None]) -> None:
    config, name = job.configs[seed], job.run_folders[seed]
    experiment, since = Experiment(config), time.perf_counter()
    transductive = as_tested(experiment.method, config).transductive

    def store(rows: list[dict[str, float]]) -> None:
        nonlocal since
        seconds = time.perf_counter() - since
        job.checkpoints.push(folder, name)
        report(News(rows=[] if seed else rows, transductive=transductive, train_seconds=seconds))
        since = time.perf_counter()

    def observe(row: dict[str, float]) -> None:
        if row["step"] < config.total_steps:
            store([row])

    experiment.train(folder, observe)
    store(folder.history()["rows"])


@lru_cache(maxsize=1)
def _tester(path: Path, run_id: str, data: tuple[tuple[str, Any], ...]) -> Tester:
    """Kept between jobs, so that a process embeds a trained run's images once."""
    return Tester.open(path, dict(data))
