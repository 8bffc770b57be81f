"""The one place that imports torchmeta, whose last release predates today's torch."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

import h5py

from sdkt_plugin.base.errors import SdktError

_REMOVED_FROM_TORCHVISION = ("_get_confirm_token", "_save_response_content")


@cache
def import_torchmeta() -> ModuleType:
    """Import torchmeta 1.8.0, repaired; after this, `import torchmeta` works too.

    Call it at the top level of a script. Spawned worker processes run that again, and so have the
    repairs before they unpickle a dataset.
    """
    try:
        torchmeta = _import_beside_stand_ins()
    except ModuleNotFoundError as error:
        raise SdktError(
            f"this needs torchmeta, and {error.name} is not installed; run `pip install "
            "ordered-set torchvision tqdm`, then `pip install --no-deps torchmeta==1.8.0`"
        ) from error
    # torch refuses a subclass of Subset that overrides __getitem__ without __getitems__.
    torchmeta.utils.data.SubsetTask.__getitems__ = _get_items
    torchmeta.utils.data.ClassDataset.__getstate__ = _state_without_open_files
    return torchmeta


def torchmeta_asset(*path: str) -> Any:
    """One of the JSON class lists that torchmeta ships."""
    return import_torchmeta().datasets.utils.get_asset(*path)


def _import_beside_stand_ins() -> ModuleType:
    """torchmeta imports two private Google Drive helpers, which torchvision has since removed."""
    utils = import_module("torchvision.datasets.utils")
    missing = [name for name in _REMOVED_FROM_TORCHVISION if not hasattr(utils, name)]
    for name in missing:
        setattr(utils, name, _refuse_google_drive)
    try:
        return import_module("torchmeta")
    finally:
        for name in missing:
            delattr(utils, name)


def _refuse_google_drive(*_: Any, **__: Any) -> NoReturn:
    raise SdktError(
        "torchmeta's Google Drive downloads no longer work; `sdkt data prepare` makes miniimagenet "
        "and cub, and any other dataset needs a torchmeta root that holds it already"
    )


def _get_items(task: Any, indices: list[int]) -> list[Any]:
    return [task[index] for index in indices]


def _state_without_open_files(dataset: Any) -> dict[str, Any]:
    """HDF5 handles cannot be pickled for a spawned worker; torchmeta reopens any that is None."""
    return {
        name: None if isinstance(value, h5py.HLObject) else value
        for name, value in vars(dataset).items()
    }
