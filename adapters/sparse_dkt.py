"""Sparse DKT (Adabi-Firuzjaee and Ghiasi-Shirazi, 2022): a deep kernel under an RVM."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from sdkt_plugin import RVM, Episode, KernelMethod, code_targets


class SparseDKT(KernelMethod):
    """Algorithm 1: learn the kernel by the evidence of an RVM, which then predicts."""

    @dataclass(frozen=True)
    class Settings(RVM.Settings):
        kernel: str = "bn-cosine"

    Strategy: ClassVar[type[RVM]] = RVM
    regression = True
    search_space = RVM.search_space
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            "kernel": "linear",
            "intercept": False,
            "centre": False,
            "noise": 0.1,
            "learn_noise": False,
            "price": 0.0,
        }
    }

    def loss(self, episode: Episode) -> Tensor:
        # The evidence needs no held-out items, so support and query count alike.
        targets = code_targets(episode.y, episode.ways)
        return self.strategy.negative_log_evidence(self.kernel, self.embed(episode.x), targets)
