from collections.abc import Mapping
from typing import Any, ClassVar

import torch

from sdkt_plugin import ClassSplit, Dataset

SPLITS = ("train", "val", "test")
CLASSES, IMAGES = 6, 30


class Stripes(Dataset):
    """Noisy stripes, made on the spot. A class is an angle."""

    defaults: ClassVar[Mapping[str, Any]] = {"image_size": 16, "steps": 50, "episodes": 100}

    def load(self, split: str) -> ClassSplit:
        offset = SPLITS.index(split)
        degrees = (torch.arange(CLASSES) + offset / len(SPLITS)) * 180 / CLASSES
        labels = torch.arange(CLASSES).repeat_interleave(IMAGES)
        angle = degrees.deg2rad()[labels, None, None, None]
        axis = torch.linspace(0, 6 * torch.pi, self.image_size or 16)

        random = torch.Generator().manual_seed(offset)
        phase = 2 * torch.pi * torch.rand(angle.shape, generator=random)
        waves = torch.sin(axis * angle.cos() + axis[:, None] * angle.sin() + phase)
        pixels = 128 + 60 * waves + 30 * torch.randn(waves.shape, generator=random)
        names = [f"{value:.0f} degrees" for value in degrees]
        return ClassSplit(split, pixels.clamp(0, 255).byte(), labels, names)
