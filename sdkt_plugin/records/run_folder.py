"""The files of a run. Nothing in a run folder is overwritten, the checkpoint aside."""

import platform
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.progress import notice
from sdkt_plugin.base.settings import validate
from sdkt_plugin.base.storage import Format, fingerprint, unwritable
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.records.result import Result

RUN = Format("sdkt-run", 1)
VERSIONS = Format("sdkt-versions", 1)
HISTORY = Format("sdkt-history", 1)
WEIGHTS = Format("sdkt-weights", 1)
RESULT = Format("sdkt-result", 1)

_PACKAGES = ("sdkt-plugin", "torch", "gpytorch", "numba", "triton", "numpy", "torchmeta", "timm")


class RunFolder:
    """Reads and writes one run's files; it imports no torch."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).absolute()
        self.config_path = self.path / "config.json"
        self.versions_path = self.path / "versions.json"
        self.history_path = self.path / "history.json"
        self.weights_path = self.path / "weights.safetensors"
        self.checkpoint_path = self.path / "checkpoint.safetensors"

    def create(self, config: RunConfig) -> None:
        """Start a run here, or make sure that the one that is here has this config."""
        if not self.config_path.exists():
            VERSIONS.write_json(self.versions_path, {"versions": installed_versions()})
            RUN.write_json(self.config_path, {"id": uuid.uuid4().hex, "config": config.to_dict()})
        elif self.config() != config:
            raise SdktError(f"{self.path} holds a run with another config; choose another folder")

    def config(self) -> RunConfig:
        return validate(RunConfig, self._record().get("config", {"?": None}), str(self.config_path))

    def id(self) -> str:
        """The run's identity, which survives moving or copying the folder."""
        return self._record()["id"]

    def versions(self) -> dict[str, str]:
        return VERSIONS.read_json(self.versions_path)["versions"]

    def history(self) -> dict[str, Any]:
        """`rows`, `best_step` and `seconds` of a finished training."""
        return HISTORY.read_json(self.history_path)

    def results(self) -> list[Result]:
        """Every test of this run, oldest first."""
        return [
            validate(Result, RESULT.read_json(path) | {"run_dir": str(self.path)}, str(path))
            for path in sorted(self.path.glob("results/[!.]*.json"))
        ]

    def own_result(self, split: str | None = "test") -> Result | None:
        """The first test with the run's own config, on `split` or on any."""
        config = self.config()
        for result in self.results():
            if split in (None, result.split) and RunConfig(**result.config) == config:
                return result
        return None

    def add_result(self, result: Result) -> None:
        name = f"{time.time_ns()}-{result.split}-{result.id[:8]}.json"
        RESULT.write_json(self.path / "results" / name, asdict(result))

    def figure_path(self, result: Result) -> Path:
        kind = "fit" if result.regression else "calibration"
        return self.path / "figures" / f"{kind}-{result.id[:8]}.png"

    @contextmanager
    def locked(self, wait: bool) -> Iterator[None]:
        """Keep other processes from training here. A killed process leaves no stale lock."""
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=-1 if wait else 0)
        except Timeout:
            raise
        except OSError as error:
            raise unwritable(self.path, error) from error
        try:
            yield
        finally:
            lock.release()

    def _record(self) -> dict[str, Any]:
        if not self.config_path.exists():
            inner = next((p.parent for p in sorted(self.path.glob("*/config.json"))), None)
            fix = f"did you mean {inner}?" if inner else "give a folder that sdkt run made"
            raise SdktError(f"{self.path} is not a run folder; {fix}")
        return RUN.read_json(self.config_path)


@contextmanager
def claim(
    out: Path, config: RunConfig, *, resume: bool = True, reuse: bool = False
) -> Iterator[RunFolder]:
    """Lock a folder under `out` for `config`: an interrupted run of it, or else a new folder.

    A finished run is taken only with `reuse`, since code or data may have changed since.
    """
    label = re.sub(r"[^\w.-]+", "_", f"{Path(config.dataset).name[:40]}-{config.method}")
    stem = f"{label}-{fingerprint(config.to_dict())[:8]}"
    for attempt in count(1):
        folder = RunFolder(out / (stem if attempt == 1 else f"{stem}-{attempt}"))
        try:
            with folder.locked(wait=reuse):
                if _is_available(folder, resume, reuse):
                    yield folder
                    return
        except Timeout as busy:
            if Path(busy.lock_file).parent != folder.path:
                raise


def _is_available(folder: RunFolder, resume: bool, reuse: bool) -> bool:
    if not folder.config_path.exists():
        return True
    try:
        return reuse or (resume and folder.own_result() is None)
    except SdktError as error:
        notice(f"Leaving {folder.path} alone: {error}")
        return False


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
