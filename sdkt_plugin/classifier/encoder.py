"""From pictures to features, through a pretrained network or the encoder of a trained run."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
from gpytorch.kernels import Kernel
from PIL import Image
from torch import Tensor

from sdkt_plugin.api.encoder import Encoder
from sdkt_plugin.backbones.pretrained import PretrainedBackbone
from sdkt_plugin.base.device import resolve_device
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.config.run_config import is_pretrained
from sdkt_plugin.data.images import to_square
from sdkt_plugin.engine.assembly import build_backbone
from sdkt_plugin.engine.runs import describe, load_run, rebuild

T = TypeVar("T")

DEFAULT_ENCODER = "hf:facebook/dinov2-small"

_BATCH = 32
# The rest of a run's config is about its training, and names its author's folders.
_CONFIG_KEYS = ("method", "settings", "backbone", "finetune", "mirror")


class ImageEncoder:
    """A frozen network with its kernel. Features and kernel are on the CPU, wherever it runs.

    Attributes:
        recipe: the keys of a run config that build the network; `backbone` is always among them.
    """

    def __init__(self, network: Encoder, recipe: dict[str, Any], device: str = "auto") -> None:
        self.network, self.recipe, self.device = network.eval(), recipe, resolve_device(device)
        backbone, network.mirrored = network.backbone, recipe.get("mirror", False)
        if len(backbone.input_shape) != 3:
            raise SdktError("that run was not trained on images; give one that was, or timm:NAME")
        self._side = backbone.input_shape[-1]
        if isinstance(backbone, PretrainedBackbone):
            self._side = backbone.preprocessing.resized
        self._mode = "L" if backbone.input_shape[0] == 1 else "RGB"
        self.kernel: Kernel = deepcopy(network.feature_kernel()).cpu()
        network.to(self.device)

    @classmethod
    def open(cls, source: str | Path, image_size: int | None = None, device: str = "auto") -> Self:
        """`timm:NAME`, `hf:NAME`, or the folder of a run."""
        resolve_device(device)  # Before any download.
        if Path(source).is_dir():
            if image_size is not None:
                raise SdktError("a trained run has its own image_size; leave that setting out")
            run = load_run(source)
            return cls(run.method, {key: getattr(run.config, key) for key in _CONFIG_KEYS}, device)
        if not is_pretrained(str(source)):
            raise SdktError(
                f"the encoder {str(source)!r} is neither pretrained nor a run's folder; give "
                "timm:NAME, hf:NAME or a folder that sdkt run made"
            )
        network = Encoder(build_backbone(str(source), image_size=image_size))
        return cls(network, {"backbone": str(source)}, device)

    @classmethod
    def rebuild(cls, described: dict[str, Any], weights: dict[str, Tensor], device: str) -> Self:
        """From `describe` and the network's weights, offline."""
        return cls(rebuild(described["config"], described, weights), described["config"], device)

    @property
    def name(self) -> str:
        return self.recipe["backbone"]

    def describe(self) -> dict[str, Any]:
        return describe(self.network) | {"config": self.recipe}

    def embed(self, pictures: Iterable[tuple[T, Image.Image]]) -> Iterator[tuple[list[T], Tensor]]:
        """Batches of keys and features `(items, d)`. One picture at a time is held at full size."""
        squares = ((key, to_square(p.convert(self._mode), self._side)) for key, p in pictures)
        while batch := list(islice(squares, _BATCH)):
            keys, images = zip(*batch, strict=True)
            inputs = torch.stack(images).to(self.device).float().div_(255)
            yield list(keys), self.network.encode(inputs[None])[0].cpu()
