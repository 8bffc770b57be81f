"""A classifier as one safetensors file: versioned, checksummed and free of pickles."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sdkt_plugin import registry
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.storage import Format, under
from sdkt_plugin.classifier.encoder import ImageEncoder
from sdkt_plugin.classifier.image_classifier import ImageClassifier, Provenance
from sdkt_plugin.classifier.stored_head import pack, unpack, unpack_before_version_3
from sdkt_plugin.explain.verdicts import Item
from sdkt_plugin.fitting.conformal import HeldOutScores

MODEL = Format("sdkt-model", 4)

_DIGESTS = ("files", "pinned", "barred")


def save_classifier(
    classifier: ImageClassifier, path: Path | str, *, overwrite: bool = False
) -> None:
    """Write the whole file or nothing. Only `overwrite` replaces one that is there."""
    encoder = classifier.encoder
    tensors = {f"encoder/{name}": t for name, t in encoder.network.state_dict().items()}
    tensors |= {
        f"thumbnail/{number}": torch.frombuffer(bytearray(item.thumbnail), dtype=torch.uint8)
        for number, item in enumerate(classifier.kept)
        if item.thumbnail
    }
    known, held_out = classifier.provenance, classifier.held_out
    for name in _DIGESTS:
        tensors[name] = torch.tensor([*map(list, sorted(getattr(known, name)))], dtype=torch.uint8)
    scores = vars(held_out) if held_out else {}
    tensors |= {f"held_out/{name}": each for name, each in scores.items() if each is not None}
    content = {
        "provenance": {name: getattr(known, name) for name in ("settings", "sizes", "accuracy")},
        "encoder": encoder.describe(),
        "classes": list(classifier.classes),
        "kept": [{"name": item.name, "label": item.label} for item in classifier.kept],
        "strategy": classifier.strategy,
        "head": pack(classifier.head, "head", tensors, encoder.kernel),
        "novelty_threshold": classifier.novelty_threshold,
    }
    MODEL.write_tensors(Path(path), tensors, content, overwrite=overwrite)


def load_classifier(path: Path | str, device: str = "auto") -> ImageClassifier:
    """Open a model file. It needs no network, and none of the images that it was fitted on."""
    tensors, content = MODEL.read_tensors(Path(path))
    try:
        return _assemble(tensors, content, device)
    except (KeyError, TypeError) as error:
        raise SdktError(f"{path} is incomplete ({error}); make it again with sdkt fit") from error


def _assemble(tensors: dict[str, Tensor], content: dict[str, Any], device: str) -> ImageClassifier:
    encoder = ImageEncoder.rebuild(content["encoder"], under("encoder/", tensors), device)
    strategy = content.get("strategy", ImageClassifier.strategy)
    registry.strategies.load(strategy)  # A plugin's module defines its head.
    if "head" in content:
        head = unpack(content["head"], "head", tensors, encoder.kernel)
    else:
        head = unpack_before_version_3(content, tensors, encoder.kernel)
    thumbnails = {int(n): t.numpy().tobytes() for n, t in under("thumbnail/", tensors).items()}
    kept = [Item(**item, thumbnail=thumbnails.get(n)) for n, item in enumerate(content["kept"])]
    threshold = content["novelty_threshold"]
    scores = under("held_out/", tensors)
    held_out = HeldOutScores(scores["needed"], scores.get("novelty")) if scores else None
    digests = {n: frozenset(bytes(row.tolist()) for row in tensors.get(n, ())) for n in _DIGESTS}
    known = Provenance(**content.get("provenance", {}) | digests)
    return ImageClassifier(
        encoder, head, content["classes"], kept, threshold, strategy, held_out, known
    )
