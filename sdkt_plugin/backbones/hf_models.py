"""Pretrained backbones from Hugging Face Transformers."""

import json
from typing import Any

import torch
from PIL.Image import Resampling
from torch import Tensor, nn

from sdkt_plugin.backbones.pretrained import Preprocessing, PretrainedBackbone, import_hub


class HuggingFaceBackbone(PretrainedBackbone):
    """hf:NAME or hf:FOLDER, a Transformers vision model's pooled features or class token."""

    @staticmethod
    def load(source: str, image_size: int | None) -> tuple[nn.Module, Any, Preprocessing]:
        transformers = import_hub("transformers")
        transformers.logging.disable_progress_bar()
        model, loading = transformers.AutoModel.from_pretrained(
            source, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        # A classifier's checkpoint has no pooler, and a random one would scramble the features.
        pooler = not any(key.startswith("pooler.") for key in loading["missing_keys"])
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        config = json.loads(model.config.to_json_string(use_diff=False))
        config.pop("_name_or_path", None)
        architecture = {"config": config, "pooler": pooler}
        return _Trunk(model, pooler), architecture, _preprocessing(processor.to_dict(), image_size)

    @staticmethod
    def rebuild(architecture: Any) -> nn.Module:
        transformers = import_hub("transformers")
        config = transformers.AutoConfig.for_model(**architecture["config"])
        model = transformers.AutoModel.from_config(config, trust_remote_code=False)
        return _Trunk(model.float(), architecture["pooler"])

    def tokens(self, pixels: Tensor) -> tuple[Tensor, Tensor] | None:
        trunk: Any = self.trunk
        features, last = trunk.features_and_last_layer(pixels)
        patch = getattr(trunk.model.config, "patch_size", None)
        if last.ndim != 3 or not isinstance(patch, int):
            return None
        # Class and register tokens come first.
        return features, last[:, -((pixels.shape[-1] // patch) ** 2) :]


class _Trunk(nn.Module):
    def __init__(self, model: Any, pooler: bool) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model)
        if not pooler:
            self.model.pooler = None

    def forward(self, pixels: Tensor) -> Tensor:
        return self.features_and_last_layer(pixels)[0]

    def features_and_last_layer(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        trained_size = getattr(self.model.config, "image_size", None)
        resized = hasattr(self.model.config, "patch_size") and trained_size != pixels.shape[-1]
        output = self.model(pixels, **({"interpolate_pos_encoding": True} if resized else {}))
        pooled, last = output.get("pooler_output"), output.last_hidden_state
        return last[:, 0] if pooled is None else pooled.flatten(1), last


def _preprocessing(processor: dict[str, Any], image_size: int | None) -> Preprocessing:
    resized = processor["size"].get("shortest_edge") or processor["size"]["height"]
    size = processor["crop_size"]["height"] if processor.get("do_center_crop") else resized
    normalised = processor.get("do_normalize", True)
    return Preprocessing(
        size=image_size or size,
        crop=processor.get("crop_pct") or size / resized,
        interpolation="bilinear" if processor["resample"] == Resampling.BILINEAR else "bicubic",
        mean=list(processor["image_mean"]) if normalised else [0.0] * 3,
        std=list(processor["image_std"]) if normalised else [1.0] * 3,
    )
