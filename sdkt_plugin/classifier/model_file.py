"""A classifier as one safetensors file: versioned, checksummed and free of pickles."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sdkt_plugin.api.calibration import Calibration
from sdkt_plugin.api.kernel_head import KernelHead, Uncertainty
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.storage import Format, under
from sdkt_plugin.classifier.encoder import ImageEncoder
from sdkt_plugin.classifier.image_classifier import ImageClassifier
from sdkt_plugin.explain.verdicts import Item
from sdkt_plugin.kernels import centred

MODEL = Format("sdkt-model", 2)


def save_classifier(
    classifier: ImageClassifier, path: Path | str, *, overwrite: bool = False
) -> None:
    """Write the whole file or nothing. Only `overwrite` replaces one that is there."""
    head = classifier.head
    assert head.uncertainty is not None
    parts: dict[str, Mapping[str, Any]] = {
        "encoder": classifier.encoder.network.state_dict(),
        "kernel": head.kernel.state_dict(),
        "head": vars(head),
        "uncertainty": vars(head.uncertainty),
        "thumbnail": {
            str(number): torch.frombuffer(bytearray(item.thumbnail), dtype=torch.uint8)
            for number, item in enumerate(classifier.kept)
            if item.thumbnail
        },
    }
    tensors = {
        f"{part}/{name}": value
        for part, values in parts.items()
        for name, value in values.items()
        if isinstance(value, Tensor)
    }
    content = {
        "encoder": classifier.encoder.describe(),
        "classes": list(classifier.classes),
        "kept": [{"name": item.name, "label": item.label} for item in classifier.kept],
        "centred": hasattr(head.kernel, "origin"),
        "calibration": asdict(head.calibration),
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
    def part(name: str) -> dict[str, Any]:
        return under(f"{name}/", tensors)

    encoder = ImageEncoder.rebuild(content["encoder"], part("encoder"), device)
    kernel = encoder.kernel
    if content["centred"]:
        kernel = centred(kernel, tensors["head/vectors"])
        kernel.load_state_dict(part("kernel"))
    head = KernelHead(
        kernel=kernel,
        ways=len(content["classes"]),
        uncertainty=Uncertainty(**part("uncertainty")),
        calibration=Calibration(**content["calibration"]),
        **part("head"),
    )
    thumbnails = {int(n): t.numpy().tobytes() for n, t in part("thumbnail").items()}
    kept = [Item(**item, thumbnail=thumbnails.get(n)) for n, item in enumerate(content["kept"])]
    return ImageClassifier(encoder, head, content["classes"], kept, content["novelty_threshold"])
