"""What pretrained backbones share: their own preprocessing, and how much of them is trained."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from sdkt_plugin.api.backbone import ImageBackbone
from sdkt_plugin.base.errors import SdktError

Finetune = Literal["frozen", "projection", "full"]

_PROJECTED_FEATURES = 128
PATCHES = "+patches"


@dataclass(frozen=True)
class Preprocessing:
    """Resize the shorter side to `size / crop`, cut out the central `size` square, normalise."""

    size: int
    crop: float
    interpolation: str
    mean: list[float]
    std: list[float]

    @property
    def resized(self) -> int:
        return max(int(self.size / self.crop), self.size)


class PretrainedBackbone(ImageBackbone, ABC):
    """A network from a model hub or a folder, named `FAMILY:SOURCE`.

    It takes images of any size. `FAMILY:SOURCE+patches` joins the mean of a vision transformer's
    patch tokens to its own features.

    Attributes:
        description: all that is needed to build the network again, without weights and offline.
    """

    _skips_trunk = False

    def __init__(
        self,
        source: str,
        image_size: int | None = None,
        finetune: Finetune = "frozen",
        description: dict[str, Any] | None = None,
    ) -> None:
        self.patches, source = source.endswith(PATCHES), source.removesuffix(PATCHES)
        try:
            if description is None:
                trunk, architecture, preprocessing = self.load(source, image_size)
                description = {"architecture": architecture, "preprocessing": vars(preprocessing)}
            else:
                trunk = self.rebuild(description["architecture"])
        except SdktError:
            raise
        except (OSError, RuntimeError, ValueError) as error:
            cause = str(error).strip().split("\n")[0]
            raise SdktError(
                f"cannot load the pretrained model {source!r} ({cause}); check its name and the "
                "network, or give the path of a folder that holds it"
            ) from error
        preprocessing = Preprocessing(**description["preprocessing"])
        super().__init__((3, preprocessing.size, preprocessing.size))
        self.description, self.preprocessing = description, preprocessing
        self.frozen = finetune != "full"
        self.trunk = trunk.eval().requires_grad_(not self.frozen)
        for name in ("mean", "std"):
            values = torch.tensor(getattr(preprocessing, name))
            self.register_buffer(name, values[:, None, None], persistent=False)
        try:
            with torch.no_grad():
                self.out_features = self.trunk_features(torch.zeros(1, *self.input_shape)).shape[1]
        except (AssertionError, RuntimeError) as error:
            raise SdktError(
                f"{source} does not take images of {preprocessing.size} px ({error}); choose "
                "another image_size"
            ) from error
        self.projection: nn.Module = nn.Identity()
        if finetune == "projection":
            self.projection = nn.Linear(self.out_features, _PROJECTED_FEATURES, bias=False)
            self.out_features = _PROJECTED_FEATURES
            # An orthogonal start keeps the pretrained geometry as far as its rank allows.
            nn.init.orthogonal_(self.projection.weight)
        self.train()

    @staticmethod
    @abstractmethod
    def load(source: str, image_size: int | None) -> tuple[nn.Module, Any, Preprocessing]:
        """The network with its weights, its architecture as JSON, and its preprocessing."""

    @staticmethod
    @abstractmethod
    def rebuild(architecture: Any) -> nn.Module:
        """The network without its weights, and without any download."""

    def tokens(self, pixels: Tensor) -> tuple[Tensor, Tensor] | None:
        """The network's own features and its patch tokens `(items, patches, d)`, if it has any."""
        return None

    def trunk_features(self, images: Tensor) -> Tensor:
        """The pretrained network's own features, before any projection."""
        wanted = self.preprocessing
        images = self.arrange(images)
        shorter = min(images.shape[2:])
        if shorter != wanted.resized:
            sides = [side * wanted.resized // shorter for side in images.shape[2:]]
            images = interpolate(images, sides, mode=wanted.interpolation, antialias=True)
        top, left = (round((side - wanted.size) / 2) for side in images.shape[2:])
        images = images[..., top : top + wanted.size, left : left + wanted.size].clamp(0, 1)
        pixels = self.arrange((images - self.get_buffer("mean")) / self.get_buffer("std"))
        if not self.patches:
            return self.trunk(pixels)
        if (tokens := self.tokens(pixels)) is None:
            raise SdktError(f"this network has no patch tokens; leave {PATCHES} out of its name")
        return torch.cat([tokens[0], tokens[1].mean(1)], dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.projection(inputs if self._skips_trunk else self.trunk_features(inputs))

    @contextmanager
    def skipping_trunk(self, skips: bool) -> Iterator[None]:
        """In this block, say whether inputs are what `trunk_features` gave, or images."""
        before, self._skips_trunk = self._skips_trunk, skips
        try:
            yield
        finally:
            self._skips_trunk = before

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.trunk.train(mode and not self.frozen)
        return self


def import_hub(package: str) -> ModuleType:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise SdktError(f"this backbone needs {error.name}; run: pip install {package}") from error
