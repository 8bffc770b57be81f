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

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.config.run_config import RunConfig, configure
from sdkt_plugin.engine.experiment import Experiment, open_tester
from sdkt_plugin.engine.tester import Tester
from sdkt_plugin.records.result import Result
from sdkt_plugin.records.run_folder import RunFolder, installed_versions
from sdkt_plugin.sweep.checkpoints import Checkpoints
from sdkt_plugin.sweep.resources import Share
from sdkt_plugin.sweep.trial import TRAINED

# The keys that decide which data a tester loads, and all that decide what a run needs of a node.
_DATA_KEYS = ("dataset", "data_root", "skip_unreadable")
_NEEDS = (
    *_DATA_KEYS,
    *("method", "strategy", "backbone", "image_size", "ways", "shots", "queries"),
    *("train_ways", "train_shots", "train_queries"),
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
class Report:
    """News of a job. The last report has its `results` or its `error`.

    Attributes:
        rows: of the first seed's history, the only one that curves and early stopping follow.
        train_seconds, test_seconds: spent since the report before.
    """

    placement: dict[str, Any] | None = None
    versions: dict[str, str] = field(default_factory=dict)
    rows: list[dict[str, float]] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    error: str | None = None
    train_seconds: float = 0.0
    test_seconds: float = 0.0


def work(job: Job, node: str, report: Callable[[Report], None]) -> None:
    """Do a job. Its own errors are reported, not raised, since Ray would try it again."""
    torch.set_num_threads(job.share.cpus)
    if not job.share.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    placement = {
        "host": socket.gethostname(),
        "node": node,
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", ""),
        "threads": torch.get_num_threads(),
    }
    report(Report(placement, installed_versions()))
    try:
        results = [_measure(job, seed, report) for seed in range(len(job.configs))]
    except Exception as error:
        report(Report(error=f"{describe(error)}\n\n{traceback.format_exc()}"))
    else:
        report(Report(results=results, test_seconds=sum(r.test_seconds for r in results)))


def describe(error: BaseException) -> str:
    """An error in one line."""
    kind = "" if isinstance(error, SdktError) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split())


def distinct_needs(configs: Iterable[RunConfig]) -> list[RunConfig]:
    """One config for each combination of plugins, data and protocol."""
    found: dict[tuple[Any, ...], RunConfig] = {}
    for config in configs:
        needs = (config.settings.get("kernel"), *(getattr(config, key) for key in _NEEDS))
        found.setdefault(needs, config)
    return list(found.values())


def check_needs(configs: Iterable[RunConfig]) -> None:
    """Raise if this node lacks a plugin or data. It also decodes the data, once for all trials."""
    for config in configs:
        try:
            Experiment(configure(config.to_dict(), device="cpu"))
        except SdktError:
            raise
        except Exception:  # A fault of one method, which should fail its own trials and no others.
            continue


def check_node(configs: list[RunConfig], checkpoints: Checkpoints, marker: str) -> str | None:
    """Why this node of a cluster cannot run the sweep, if it cannot."""
    try:
        if not checkpoints.holds(marker):
            return f"it does not see {checkpoints.root}; give --storage a shared folder or a bucket"
        check_needs(configs)
    except SdktError as error:
        return str(error)
    return None


def _measure(job: Job, seed: int, report: Callable[[Report], None]) -> Result:
    config, name, checkpoints = job.configs[seed], job.run_folders[seed], job.checkpoints
    folder = checkpoints.workplace(name)
    try:
        # A trial that was given up for lost may not have noticed yet, and may still be writing.
        with folder.locked(wait=True):
            checkpoints.pull(name, folder)
            if not folder.weights_path.exists():
                _train(job, seed, folder, report)
        data = tuple((key, getattr(config, key)) for key in (*_DATA_KEYS, "device"))
        result = _tester(folder.path, folder.id(), data).test(config.to_dict(), job.split)
    finally:
        if name != TRAINED:
            checkpoints.release(name)
    return replace(result, run_dir=checkpoints.where(name))


def _train(job: Job, seed: int, folder: RunFolder, report: Callable[[Report], None]) -> None:
    config, name = job.configs[seed], job.run_folders[seed]
    experiment, since = Experiment(config), time.perf_counter()

    def store(rows: list[dict[str, float]]) -> None:
        nonlocal since
        seconds = time.perf_counter() - since
        job.checkpoints.push(folder, name)
        report(Report(rows=[] if seed else rows, train_seconds=seconds))
        since = time.perf_counter()

    def observe(row: dict[str, float]) -> None:
        if row["step"] < config.steps:
            store([row])

    experiment.train(folder, observe)
    store(folder.history()["rows"])


@lru_cache(maxsize=1)
def _tester(path: Path, run_id: str, data: tuple[tuple[str, Any], ...]) -> Tester:
    """Kept between jobs, so that a process embeds a trained run's images once."""
    return open_tester(path, dict(data))
