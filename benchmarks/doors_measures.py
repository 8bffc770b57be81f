"""What `doors.py` measures of a door, and how a command is run.

Linux counts a parent's memory towards its child's peak, so no module of this benchmark imports
torch until a door needs it in a process of its own.
"""

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol
from unittest.mock import patch

if TYPE_CHECKING:
    from doors_inputs import Workspace

# No further round of a door begins after so long. Noise is a small part of such a time.
_SECONDS_FOR_ROUNDS = 30


@dataclass(frozen=True)
class Cell:
    """The cost of one door at one size.

    Attributes:
        amount: that size in words, such as "60 images".
        floor: the name of the floor or peer that was measured in turns with it.
    """

    amount: str
    seconds: float
    megabytes: float
    floor: str
    floor_seconds: float


def least_of(one_round: Callable[[], tuple[float, ...]], most_rounds: int) -> list[float]:
    """Repeat a round of measurements, and return the least value of each."""
    deadline = time.monotonic() + _SECONDS_FOR_ROUNDS
    rounds = [one_round()]
    while len(rounds) < most_rounds and time.monotonic() < deadline:
        rounds.append(one_round())
    return [min(values) for values in zip(*rounds, strict=True)]


class Door(Protocol):
    """A command or a Python entry point.

    Attributes:
        modality: of the examples that its workspace holds.
        grows: whether it has a tenfold size.
    """

    name: str
    modality: str
    grows: bool

    def measure(self, workspace: "Workspace", repeats: int) -> Cell: ...

    def rehearse(self, workspace: "Workspace") -> None: ...


@dataclass(frozen=True)
class Usage:
    """The CPU time of a process and of the children that it waited for, and its peak memory."""

    seconds: float
    megabytes: float


def busy_seconds() -> float:
    """Return the CPU time that all processes of this machine have used so far."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def cache_with_only(kept: Sequence[str], folder: Path) -> dict[str, str]:
    """Make a cache in `folder` with only some folders of today's, and return its variable."""
    cache = folder / "cache"
    cache.mkdir()
    for name in kept:
        if (known := Path(os.environ["SDKT_CACHE"], name)).exists():
            (cache / name).symlink_to(known)
    return {"SDKT_CACHE": str(cache)}


def run_python(words: Sequence[str], folder: Path, variables: Mapping[str, str]) -> Usage:
    """Run `python WORDS` in a folder, with some further environment variables."""
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            [sys.executable, *words],
            cwd=folder,
            env={**os.environ, **variables},
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            raise SystemExit(f"python {' '.join(words)} failed:\n{errors.read()}")
    return Usage(seconds=used.ru_utime + used.ru_stime, megabytes=used.ru_maxrss * 1024 / 1e6)


def run_sdkt_here(words: Sequence[str], folder: Path, variables: Mapping[str, str]) -> None:
    """Run `sdkt WORDS` in this process, so that a rehearsal pays for the imports only once."""
    from sdkt_plugin.cli import main

    try:
        with chdir(folder), patch.dict(os.environ, variables), redirect_stdout(io.StringIO()):
            main(list(words))
    except SystemExit as ended:
        if ended.code:
            raise SystemExit(f"sdkt {' '.join(words)} failed") from None
