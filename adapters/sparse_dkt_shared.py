"""Sparse DKT with one support set for all classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from sdkt_adapters.sparse_dkt import SparseDKT, TrainingSettings
from sdkt_plugin import SharedRVM


class SharedSparseDKT(SparseDKT):
    """Sparse DKT in which all classes share one small set of support vectors."""

    @dataclass(frozen=True)
    class Settings(TrainingSettings, SharedRVM.Settings):
        pass

    Strategy = SharedRVM
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        # The paper's count for miniImageNet.
        **{preset: {"max_vectors": 14} for preset in ("cpu", "few-shot", "gpu")},
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
