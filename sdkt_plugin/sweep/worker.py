"""Doing a job, in this process or on a node of a cluster."""

import os
import socket
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from sdkt_plugin.base.device import GPU_SHARE
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.folders import locked
from sdkt_plugin.engine.assembly import as_tested
from sdkt_plugin.engine.evaluation import Tester
from sdkt_plugin.engine.experiment import Experiment
from sdkt_plugin.records.result import Result
from sdkt_plugin.records.run_folder import RunFolder, installed_versions
from sdkt_plugin.records.trial import TRAINED
from sdkt_plugin.sweep.jobs import Job, Measurement, News

Report = Callable[[News], None]

# Kept between jobs, so that a process embeds the images of a shared training once.
_last_tester: dict[Any, Tester] = {}


def work(job: Job, node: str, report: Report) -> None:
    """Do a job on its share of a node."""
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
    measure(job, report)


def measure(job: Job, report: Report) -> None:
    """Do a job. Its own errors are reported, not raised, since Ray would try it again."""
    try:
        for place, measurement in enumerate(job.measurements):
            trained = False
            try:
                folder, trained = _trained_folder(job, place, report), True
                news = News(place=place, result=_test(job, measurement, folder))
            except Exception as error:
                failed = place if trained and job.persevering else None
                news = News(place=failed, error=f"{describe(error)}\n\n{traceback.format_exc()}")
            report(news)
            if news.place is None:
                return
    finally:
        for name in {measurement.run_folder for measurement in job.measurements} - {TRAINED}:
            job.checkpoints.release(name)


def forget() -> None:
    """Let go of the last run and its features."""
    _last_tester.clear()


def describe(error: BaseException) -> str:
    """An error in one line."""
    kind = "" if isinstance(error, SdktError) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split())


def _trained_folder(job: Job, place: int, report: Report) -> RunFolder:
    measurement = job.measurements[place]
    folder = job.checkpoints.workplace(measurement.run_folder)
    # A job that was given up for lost may not have noticed yet, and may still be writing.
    with locked(folder.path, wait=True):
        job.checkpoints.pull(measurement.run_folder, folder)
        if not folder.weights_path.exists():
            _train(job, place, folder, report)
    return folder


def _train(job: Job, place: int, folder: RunFolder, report: Report) -> None:
    measurement = job.measurements[place]
    config, name = measurement.training, measurement.run_folder
    experiment = Experiment(config, first_test=measurement.config, **_uses(measurement))
    transductive, since = as_tested(experiment.method, config).transductive, time.perf_counter()

    def store(rows: list[dict[str, float]]) -> None:
        nonlocal since
        seconds = time.perf_counter() - since
        job.checkpoints.push(folder, name)
        report(News(rows=[] if place else rows, transductive=transductive, train_seconds=seconds))
        since = time.perf_counter()

    def observe(row: dict[str, float]) -> None:
        if row["step"] < config.total_steps:
            store([row])

    experiment.train(folder, observe)
    store(folder.history()["rows"])


def _test(job: Job, measurement: Measurement, folder: RunFolder) -> Result:
    config, uses = measurement.config, _uses(measurement)
    places = {key: getattr(config, key) for key in ("data_root", "skip_unreadable", "device")}
    key = folder.path, folder.id(), *places.values(), *uses.values()
    if key not in _last_tester:
        forget()
        _last_tester[key] = Tester.open(folder.path, places | {"dataset": config.dataset}, **uses)
    result, name = _last_tester[key].measure(config, job.split), measurement.run_folder
    if measurement.own_folder:
        own = job.checkpoints.workplace(name := measurement.own_folder)
        job.checkpoints.pull(name, own)
        own.borrow(folder, config)
        job.checkpoints.push(own, name)
        job.checkpoints.release(name)
    return replace(result, run_dir=job.checkpoints.where(name))


def _uses(measurement: Measurement) -> dict[str, Any]:
    return {"validating": measurement.validating, "tuning": measurement.tuning}
