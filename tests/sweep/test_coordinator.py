from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from sdkt_plugin.records.sweep_folder import SweepFolder, SweepState
from sdkt_plugin.sweep.coordinator import Coordinator
from sdkt_plugin.sweep.resources import Share
from sdkt_plugin.sweep.worker import News

SHARE = Share(cpus=1, gpus=0)


@pytest.fixture
def coordinator(space_of, tmp_path):
    space = space_of("space: {price: {grid: [1]}}")
    return Coordinator(space, SweepFolder(tmp_path / "sweep"), SweepState(space.spec))


def test_a_trial_is_not_tested_until_its_own_job_has_ended(coordinator, make_result):
    job = coordinator.next_job(SHARE)
    coordinator.receive(job, News(results=[make_result(0.9, 5, split="val")]))
    assert (coordinator.next_job(SHARE), coordinator.waiting) == (None, True)
    coordinator.release(job)
    assert coordinator.next_job(SHARE).split == "test"


def test_a_finished_trial_stays_finished_if_its_process_is_then_lost(coordinator, make_result):
    job = coordinator.next_job(SHARE)
    coordinator.receive(job, News(results=[make_result(0.9, 5, split="val")]))
    coordinator.receive(job, News(error="lost"))
    assert [trial.status for trial in coordinator.folder.trials()] == ["finished"]


def test_a_front_that_is_not_yet_tested_is_tested_on_resuming(coordinator, make_result):
    job = coordinator.next_job(SHARE)
    coordinator.receive(job, News(results=[make_result(0.9, 5, split="val")]))
    coordinator.release(job)
    assert coordinator.close() == "interrupted"
    resumed = Coordinator(coordinator.space, coordinator.folder, coordinator.state)
    assert resumed.next_job(SHARE).split == "test"


def test_a_sweep_whose_tests_of_the_front_all_fail_has_failed(coordinator, make_result):
    for news in (News(results=[make_result(0.9, 5, split="val")]), News(error="out of memory")):
        job = coordinator.next_job(SHARE)
        coordinator.receive(job, news)
        coordinator.release(job)
    assert coordinator.close() == "failed"


def test_asha_ranks_a_trial_only_among_those_of_its_own_conditions(space_of, tmp_path):
    from sdkt_plugin.sweep import ray_setup

    ray_setup.prepare(None)
    from sdkt_plugin.sweep.cluster import _Leagues, _standing

    space = space_of("asha: {reduction_factor: 2}\nspace: {price: {grid: [1]}}")
    coordinator = Coordinator(space, SweepFolder(tmp_path / "sweep"), SweepState(space.spec))
    leagues, names = _Leagues(space.spec.asha, coordinator), count()

    def decide(accuracy, transductive=False, **changes):
        config = replace(space.probes[0], **changes)
        standing = _standing({"step": 50, "val_accuracy": accuracy}, config, transductive)
        return leagues.on_trial_result(None, SimpleNamespace(trial_id=next(names)), standing)

    assert [decide(0.9), decide(0.5)] == ["CONTINUE", "STOP"]
    others = [{"shots": 1}, {"dataset": "cub"}, {"backbone": "mlp"}, {"transductive": True}]
    assert [decide(0.5, **other) for other in others] == ["CONTINUE"] * 4
    assert decide(0.4, shots=1) == "STOP"
