import shutil

import pytest

from sdkt_plugin.tracking.store import Store
from sdkt_plugin.tracking.tracker import locate


@pytest.fixture(scope="session")
def _empty_store(tmp_path_factory):
    location = locate(None, tmp_path_factory.mktemp("store"))
    Store(location)
    return location.database


@pytest.fixture
def uri(_empty_store, tmp_path):
    """An empty store at `runs/mlflow.db`, copied because making one takes seconds."""
    (tmp_path / "runs").mkdir()
    return f"sqlite:///{shutil.copy(_empty_store, tmp_path / 'runs')}"
