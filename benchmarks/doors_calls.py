"""How `doors.py` times a Python entry point against its floor or peer.

Each entry point has a function that prepares a `Contest`, in a new process. That function imports
what it needs itself, so that the process of `doors.py` stays small.
"""

import ctypes
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from doors_inputs import Workspace
from doors_measures import Cell, least_of
from solver_measures import in_new_process, memory

Timed = Callable[[], float]
"""A function that does some work, and returns the seconds that count."""


@dataclass(frozen=True, kw_only=True)
class Contest:
    """Our call and its floor or peer, ready to run."""

    amount: str
    ours: Timed
    floor: str
    theirs: Timed


@dataclass(frozen=True)
class Call:
    """A Python entry point. `prepare` makes its contest from a workspace."""

    name: str
    prepare: Callable[[Workspace], Contest]
    modality: str = "table"
    grows: bool = True

    def measure(self, workspace: Workspace, repeats: int) -> Cell:
        return in_new_process(self._measure_here, workspace, repeats)

    def rehearse(self, workspace: Workspace) -> None:
        contest = self.prepare(workspace)
        contest.ours()
        contest.theirs()

    def _measure_here(self, workspace: Workspace, repeats: int) -> Cell:
        warnings.simplefilter("ignore")
        # The first calls import, and load the compiled solver. The usual size will do for that.
        self.rehearse(replace(workspace, scale=1))
        contest = self.prepare(workspace)

        def one_round() -> tuple[float, float, float]:
            ctypes.CDLL(None).malloc_trim(0)  # Else ours could reuse memory that was freed before.
            Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
            before = memory("VmRSS")
            return contest.ours(), memory("VmHWM") - before, contest.theirs()

        seconds, gained, floor_seconds = least_of(one_round, repeats)
        return Cell(
            amount=contest.amount,
            seconds=seconds,
            megabytes=gained / 1e6,
            floor=contest.floor,
            floor_seconds=floor_seconds,
        )


def timed(work: Callable[[], object], clock: Timed = time.process_time) -> Timed:
    def run() -> float:
        started = clock()
        work()
        return clock() - started

    return run
