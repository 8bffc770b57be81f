import pytest

from sdkt_plugin.sweep.coordinator import Coordinator
from sdkt_plugin.sweep.folder import SweepFolder, SweepState
from sdkt_plugin.sweep.resources import Share
from sdkt_plugin.sweep.worker import Report

SHARE = Share(cpus=1, gpus=0)


@pytest.fixture
def coordinator(space_of, tmp_path):
    space = space_of("space: {price: {grid: [1]}}")
    return Coordinator(space, SweepFolder(tmp_path / "sweep"), SweepState(space.spec))


def test_a_trial_is_not_tested_until_its_own_job_has_ended(coordinator, make_result):
    job = coordinator.next_job(SHARE)
    coordinator.receive(job, Report(results=[make_result(0.9, 5, split="val")]))
    assert (coordinator.next_job(SHARE), coordinator.waiting) == (None, True)
    coordinator.release(job)
    assert coordinator.next_job(SHARE).split == "test"


def test_a_finished_trial_stays_finished_if_its_process_is_then_lost(coordinator, make_result):
    job = coordinator.next_job(SHARE)
    coordinator.receive(job, Report(results=[make_result(0.9, 5, split="val")]))
    coordinator.receive(job, Report(error="lost"))
    assert [trial.status for trial in coordinator.folder.trials()] == ["finished"]


def test_a_front_that_is_not_yet_tested_is_tested_on_resuming(coordinator, make_result):
    job = coordinator.next_job(SHARE)
    coordinator.receive(job, Report(results=[make_result(0.9, 5, split="val")]))
    coordinator.release(job)
    assert coordinator.close() == "interrupted"
    resumed = Coordinator(coordinator.space, coordinator.folder, coordinator.state)
    assert resumed.next_job(SHARE).split == "test"
