"""Sparse DKT with one support set for all classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from sdkt_adapters.sparse_dkt import SparseDKT
from sdkt_plugin import NonNegativeFloat, SharedRVM


class SharedSparseDKT(SparseDKT):
    """Sparse DKT whose classes all read the same few images."""

    @dataclass(frozen=True)
    class Settings(SharedRVM.Settings):
        kernel: str = "bn-cosine"
        query_weight: NonNegativeFloat = 1.0
        learn_noise_in_training: bool = True

    Strategy = SharedRVM
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "sinusoid": SparseDKT.defaults["sinusoid"]
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
