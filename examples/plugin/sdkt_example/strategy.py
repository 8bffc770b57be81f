from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from sdkt_plugin import SubsetStrategy, Support


class FarthestFirst(SubsetStrategy):
    """Start from one item, then keep adding the one that is least like those chosen."""

    @dataclass(frozen=True)
    class Settings(SubsetStrategy.Settings):
        start: Literal["typical", "odd"] = "typical"

    search_space: ClassVar[Mapping[str, Any]] = {"start": {"grid": ["typical", "odd"]}}

    def choose(self, support: Support) -> Tensor:
        similarity = support.matrix
        sign = 1 if self.settings.start == "typical" else -1
        chosen = (sign * similarity.square().mean(1)).argmax(1, keepdim=True)
        while chosen.shape[1] < min(self.settings.max_vectors, similarity.shape[1]):
            closest = support.columns(chosen).amax(2).scatter(1, chosen, torch.inf)
            chosen = torch.cat([chosen, closest.argmin(1, keepdim=True)], dim=1)
        return chosen
