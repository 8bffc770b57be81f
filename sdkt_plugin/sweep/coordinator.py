"""The course of a sweep: hand out jobs, and record what comes of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sdkt_plugin.base.progress import notice
from sdkt_plugin.config.files import format_assignments
from sdkt_plugin.records.sweep_folder import SweepFolder, SweepState
from sdkt_plugin.records.trial import Status, Trial
from sdkt_plugin.reports.sweep_outcome import front
from sdkt_plugin.sweep.checkpoints import Checkpoints
from sdkt_plugin.sweep.resources import Share
from sdkt_plugin.sweep.search import propose
from sdkt_plugin.sweep.space import Space
from sdkt_plugin.sweep.worker import Job, News


class Coordinator:
    """First the unfinished trials, then new ones, and at last the front on the test classes."""

    def __init__(self, space: Space, folder: SweepFolder, state: SweepState) -> None:
        self.space, self.folder, self.state = space, folder, state
        self.trials = folder.trials()
        root = f"{state.storage}/sweep-{state.id}" if state.storage else str(folder.path)
        self.checkpoints = Checkpoints(root, copied=bool(state.storage))
        self._observers: list[Callable[[Trial], None]] = []
        self._active: set[int] = set()
        self._tested: set[int] = set()

    @contextmanager
    def observed(self, observer: Callable[[Trial], None]) -> Iterator[None]:
        """In this block, call `observer` with each trial that has changed and been saved."""
        self._observers.append(observer)
        try:
            yield
        finally:
            self._observers.remove(observer)

    @property
    def waiting(self) -> bool:
        """Whether jobs are under way, after which there may be more."""
        return bool(self._active)

    def jobs_left(self) -> int:
        """The trials still to run, or else the tests."""
        new = self.space.num_samples - len(self.trials) if propose(self.space, self.trials) else 0
        return new + sum(not trial.ended for trial in self.trials) or len(self._untested())

    def next_job(self, share: Share) -> Job | None:
        trial = self._next_trial()
        if trial is None and all(trial.ended for trial in self.trials):
            trial = next((t for t in self._untested() if t.number not in self._active), None)
        if trial is None:
            return None
        self._active.add(trial.number)
        place = (trial.configs, trial.run_folders, self.checkpoints, share)
        if trial.ended:
            self._tested.add(trial.number)
            return Job(trial.number, "test", *place)
        trial.status = "running"
        self._save(trial)
        return Job(trial.number, "val", *place)

    def receive(self, job: Job, news: News) -> None:
        trial = self.trials[job.number]
        self.state.timing.train_seconds += news.train_seconds
        self.state.timing.test_seconds += news.test_seconds
        if trial.tests if job.split == "test" else trial.ended:
            return  # Its node was lost just after its last report, and Ray ran it again.
        if job.split == "test":
            if news.results or news.error:
                self._end_test(trial, news)
            return
        if news.placement:
            trial.placements.append(news.placement)
            trial.versions = news.versions
        trial.transductive |= news.transductive
        by_step = {row["step"]: row for row in (*trial.rows, *news.rows)}
        trial.rows = [by_step[step] for step in sorted(by_step)]
        if news.results:
            trial.status, trial.validations = "finished", news.results
        elif news.error:
            trial.status, trial.error = "failed", news.error
        self._save(trial)

    def release(self, job: Job) -> None:
        """A job has ended. If it has not said how, it was stopped early."""
        self._active.remove(job.number)
        trial = self.trials[job.number]
        if not trial.ended:
            trial.status = "stopped"
            self._save(trial)
        if job.split == "val":
            self._announce(trial)

    def close(self) -> Status:
        """Mark the trials that were cut short, and say how the sweep ended."""
        for trial in self.trials:
            if trial.status == "running":
                trial.status = "interrupted"
                self._save(trial)
        if self.waiting or self.jobs_left():
            return "interrupted"
        return "finished" if any(trial.tests for trial in front(self.trials)) else "failed"

    def _next_trial(self) -> Trial | None:
        for trial in self.trials:
            if not trial.ended and trial.number not in self._active:
                return trial
        while new := propose(self.space, self.trials):
            self.trials.append(new)
            if not new.ended:
                return new
            self._save(new)
            self._announce(new)
        return None

    def _untested(self) -> list[Trial]:
        """The front, but for what has been tested, or tried in this process."""
        return [t for t in front(self.trials) if not t.tests and t.number not in self._tested]

    def _end_test(self, trial: Trial, news: News) -> None:
        trial.tests, trial.error = news.results, news.error
        for result, name in zip(trial.tests, trial.run_folders, strict=False):
            # The run folder of a point on the front is as complete as one of `sdkt run`.
            self.checkpoints.pull(name, self.folder.run_folder(name))
            self.folder.run_folder(name).add_result(result)
        self._save(trial)
        notice(f"{trial.name} is on the front: {trial.reason or 'tested'}")

    def _save(self, trial: Trial) -> None:
        self.folder.save_trial(trial)
        for observer in self._observers:
            observer(trial)

    def _announce(self, trial: Trial) -> None:
        done = sum(t.ended and t.number not in self._active for t in self.trials)
        about = trial.reason or format_assignments(trial.point)
        notice(f"[{done}/{self.space.num_samples}] {trial.name} {trial.status}: {about}")
