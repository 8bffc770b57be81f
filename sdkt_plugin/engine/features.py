"""Splits whose items are features, each computed once and only when an episode needs it."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from sdkt_plugin.api.dataset import ClassSplit
from sdkt_plugin.api.episode import send
from sdkt_plugin.backbones.pretrained import PretrainedBackbone
from sdkt_plugin.base.errors import SdktError, SdktWarning
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.base.progress import track
from sdkt_plugin.base.storage import Format, cache_dir, fingerprint, tensor_fingerprint

_CACHE = Format("sdkt-features", 1)
_CHUNK = 512
_PRETRAINED_CHUNK = 32


class FeatureSplit(ClassSplit):
    """The episodes of `source`, with `encode(inputs)` in place of the inputs."""

    def __init__(
        self, source: ClassSplit, encode: Callable[[Tensor], Tensor], chunk: int = _CHUNK
    ) -> None:
        probe = encode(source.inputs(torch.arange(1)))
        features = probe.new_zeros(len(source.labels), *probe.shape[1:])
        super().__init__(source.name, features, source.labels, source.class_names)
        self.source, self._encode, self._chunk = source, encode, chunk
        self.known = torch.zeros(len(source.labels), dtype=torch.bool)

    def inputs(self, index: Tensor) -> Tensor:
        self.compute(index, quietly=True)
        return self.items[send(index, self.items.device)]

    def compute(self, index: Tensor, quietly: bool = False) -> None:
        """Encode those of the items at `index` that have no features yet."""
        missing = index[~self.known[index]].unique()
        if not len(missing):
            return
        if isinstance(self.source, FeatureSplit):
            self.source.compute(missing, quietly)
        chunks = missing.split(self._chunk)
        for chunk in chunks if quietly else track(chunks, f"Embedding {self.name} images"):
            self.items[send(chunk, self.items.device)] = self._encode(self.source.inputs(chunk))
            self.known[chunk] = True


class FrozenFeatureSplit(FeatureSplit):
    """A frozen network's features, kept on disk under a key of weights, preprocessing and data."""

    def __init__(self, source: ClassSplit, backbone: PretrainedBackbone) -> None:
        def encode(images: Tensor) -> Tensor:
            with evaluating(backbone):
                return backbone.trunk_features(send(images, backbone.get_buffer("mean").device))

        super().__init__(source, encode, _PRETRAINED_CHUNK)
        key = [
            tensor_fingerprint(backbone.trunk.state_dict()),
            backbone.description["preprocessing"],
            tensor_fingerprint({"images": source.items}),
        ]
        self.path: Path = cache_dir() / "features" / f"{fingerprint(key)[:32]}.safetensors"
        with suppress(SdktError):  # A missing or damaged cache is simply filled again.
            stored, _ = _CACHE.read_tensors(self.path)
            self.items.copy_(stored["features"])
            self.known.copy_(stored["known"])
        self._saved = int(self.known.sum())

    def save(self) -> None:
        """Store the features that are new since the cache was read."""
        if int(self.known.sum()) == self._saved:
            return
        self._saved = int(self.known.sum())
        try:
            _CACHE.write_tensors(self.path, {"features": self.items, "known": self.known}, {})
        except SdktError as error:
            warnings.warn(f"features are not cached: {error}", SdktWarning, stacklevel=2)
