import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

# The tests run in two processes on small inputs, where more threads only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")

QUICK = {
    "steps": 30,
    "val_every": 15,
    "shots": 10,
    "queries": 5,
    "episodes": 20,
    "val_episodes": 10,
}


def pytest_collection_modifyitems(items):
    import torch

    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(autouse=True, scope="session")
def _private_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SDKT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SDKT_DATA_ROOT", str(tmp_path_factory.mktemp("data")))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        yield


@pytest.fixture(scope="session")
def quick():
    """Values for a run on digits that takes about a second."""
    return dict(QUICK)


@pytest.fixture(scope="session")
def quick_flags():
    return [word for key, value in QUICK.items() for word in ("--set", f"{key}={value}")]


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """The folder of a finished sparse-dkt-shared run on digits. Copy it before changing it."""
    from sdkt_plugin import configure, run

    config = configure(QUICK, method="sparse-dkt-shared")
    return Path(run(config, tmp_path_factory.mktemp("runs")).run_dir)


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The one line that a user's mistake gets."""
        assert self.status == 2, self.out + self.err
        (line,) = self.err.splitlines()
        return line


@pytest.fixture
def sdkt(capsys, tmp_path, monkeypatch):
    """Run the command in this process, in an empty folder."""
    from sdkt_plugin.cli import main

    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Finished(ended.value.code, *capsys.readouterr())

    return call
