"""Sparse deep kernel transfer: medium-shot learning from a few support vectors.

The names below, and those of `sdkt_plugin.rvm`, are the public interface. They load on first use,
so that importing the package does not import torch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sdkt_plugin._public import *  # noqa: F403

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # `from sdkt_plugin import submodule` asks here first, and must not load everything else.
    if name == "__all__" or not (name.startswith("_") or find_spec(f"{__name__}.{name}")):
        public = import_module("sdkt_plugin._public")
        if name == "__all__" or name in public.__all__:
            return getattr(public, name)
    elif not name.startswith("_"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
