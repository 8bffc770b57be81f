"""What a study asks of a worker, and what it hears back. Both travel as JSON."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.records.result import Result
from sdkt_plugin.sweep.checkpoints import Checkpoints
from sdkt_plugin.sweep.resources import Share


@dataclass(frozen=True)
class Measurement:
    """One test of the run in `run_folder`, which is first trained with `training` if need be.

    Attributes:
        own_folder: where a copy of that run goes that has `config` for its own.
        validating, tuning: see `Domains`.
    """

    config: RunConfig
    run_folder: str
    training: RunConfig
    own_folder: str | None = None
    validating: bool = False
    tuning: bool = False


@dataclass(frozen=True)
class Job:
    """Measurements on one split. If `persevering`, a test that fails does not end the others."""

    number: int
    split: Literal["val", "test"]
    measurements: list[Measurement]
    checkpoints: Checkpoints
    share: Share
    persevering: bool = False


@dataclass(frozen=True)
class News:
    """What a job tells of itself.

    Attributes:
        rows: of the first training's history, the only one that curves and early stopping follow.
        transductive: whether the method that the rows are of is.
        place: the measurement that `result` or `error` is of. An error of none ends the job.
        train_seconds: spent since the news before.
    """

    placement: dict[str, Any] | None = None
    versions: dict[str, str] = field(default_factory=dict)
    rows: list[dict[str, float]] = field(default_factory=list)
    transductive: bool = False
    place: int | None = None
    result: Result | None = None
    error: str | None = None
    train_seconds: float = 0.0


class Dispatcher(Protocol):
    """A study as a cluster sees it: it hands out jobs, and records what comes of them."""

    name: str

    @property
    def waiting(self) -> bool:
        """Whether jobs are under way, after which there may be more."""

    def next_job(self, share: Share) -> Job | None: ...

    def name_of(self, job: Job) -> str: ...

    def receive(self, job: Job, news: News) -> None:
        """News may come twice, if a job lost its node and ran again."""

    def release(self, job: Job) -> None:
        """A job has ended."""
