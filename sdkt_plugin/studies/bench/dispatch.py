"""A bench's missing work as the jobs that a sweep's workers take, here or on Ray."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sdkt_plugin.base.folders import locked
from sdkt_plugin.base.progress import notice
from sdkt_plugin.base.storage import fingerprint
from sdkt_plugin.config.identity import identity_of_test
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.records.run_folder import Reporter
from sdkt_plugin.studies.bench.ledger import Ledger, Work
from sdkt_plugin.studies.bench.plan import Test
from sdkt_plugin.sweep import ray_setup, worker
from sdkt_plugin.sweep.checkpoints import Checkpoints
from sdkt_plugin.sweep.jobs import Job, Measurement, News
from sdkt_plugin.sweep.needs import Needs, Setup, check_needs
from sdkt_plugin.sweep.resources import Share

LOCAL = "local"


class BenchDispatcher:
    """One job a training. Each result is stored and reported as it comes.

    Attributes:
        errors: why a test has no result.
    """

    def __init__(self, ledger: Ledger, report: Reporter, storage: str | None = None) -> None:
        self.ledger, self.name, self._report = ledger, "bench", report
        self.errors: dict[Test, str] = {}
        self.checkpoints = Checkpoints(str(ledger.out), copied=False)
        if storage:
            root = storage if "://" in storage else str(Path(storage).expanduser().absolute())
            place = f"{root.rstrip('/')}/bench-{fingerprint(str(ledger.out))[:16]}"
            self.checkpoints = Checkpoints(place, copied=True)
        self._queue = [n for n, work in enumerate(ledger.works) if work.missing]
        self._active: dict[int, list[Test]] = {}
        self._total, self._done = len(self._queue), 0

    @property
    def waiting(self) -> bool:
        return bool(self._active)

    def run(self, address: str | None) -> None:
        """In this process, unless there is the `address` of a cluster, or `local` for a new one."""
        if not self._queue:
            return
        if address is None:
            check_needs(self._needs())
            return self._run_here()
        ray_setup.prepare(remote := None if address == LOCAL else address)
        from sdkt_plugin.sweep.cluster import Cluster

        if not remote:
            check_needs(self._needs())
        with Cluster.open(remote) as cluster:
            request = self.ledger.plan.spec.resources
            share = cluster.settle(request, self._total, self._needs(), self.checkpoints)
            for work in (self.ledger.works[number] for number in self._queue):
                if work.trained:
                    self.checkpoints.push(work.folder, work.folder.path.name)
            notice(f"{self._total} jobs, {share.slots} at a time, each with {share}")
            cluster.tune(self, share)

    def next_job(self, share: Share) -> Job | None:
        return self._job(self._queue.pop(0), share) if self._queue else None

    def name_of(self, job: Job) -> str:
        return self.ledger.works[job.number].name

    def receive(self, job: Job, news: News) -> None:
        work, tests = self.ledger.works[job.number], self._active[job.number]
        if news.result and tests[news.place or 0] not in work.results:
            self.checkpoints.pull(work.folder.path.name, work.folder)
            work.folder.add_result(work.folder.located(news.result), self._report)
            self.ledger.refresh(work)
        elif news.error:
            failed = tests if news.place is None else [tests[news.place]]
            self.errors |= dict.fromkeys(failed, news.error.splitlines()[0])

    def release(self, job: Job) -> None:
        work, tests = self.ledger.works[job.number], self._active.pop(job.number)
        reasons = [self.errors[test] for test in tests if test in self.errors]
        for test in work.missing:  # A twin of a test that failed, or one that Ray gave up.
            self.errors.setdefault(test, reasons[0] if reasons else "its job was cut short")
        self._done += 1
        ending = f"failed: {self.errors[work.missing[0]]}" if work.missing else "finished"
        notice(f"[{self._done}/{self._total}] {work.name} {ending}")

    def _run_here(self) -> None:
        """What another process is at is left to the end, so that equal commands share the work."""
        try:
            for wait in (False, True):
                for number in list(self._queue):
                    work = self.ledger.works[number]
                    with locked(work.folder.path / "results", wait=wait) as ours:
                        if ours:
                            self._queue.remove(number)
                            self.ledger.refresh(work)
                            job = self._job(number, Share(cpus=0, gpus=0))
                            worker.measure(job, lambda news: self.receive(job, news))  # noqa: B023
                            self.release(job)
        finally:
            worker.forget()

    def _job(self, number: int, share: Share) -> Job:
        work = self.ledger.works[number]
        tests = list({identity_of_test(test.config): test for test in work.missing}.values())
        self._active[number] = tests
        measurements = [
            Measurement(test.config, work.folder.path.name, _placed(work, test), **self._uses(test))
            for test in tests
        ]
        split = self.ledger.plan.spec.split
        return Job(number, split, measurements, self.checkpoints, share, persevering=True)

    def _needs(self) -> Needs:
        setups = [
            Setup(
                test.training,
                test.config,
                self.ledger.plan.spec.split,
                **self._uses(test),
                trained=work.trained,
            )
            for work in (self.ledger.works[number] for number in self._queue)
            for test in work.missing
        ]
        return Needs.of(setups)

    def _uses(self, test: Test) -> dict[str, Any]:
        return self.ledger.plan.uses(test.column)


def _placed(work: Work, test: Test) -> RunConfig:
    """The folder's config, on the device and with the data of today's command."""
    return replace(work.config, device=test.training.device, data_root=test.training.data_root)
