"""Pretrained backbones from timm."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from sdkt_plugin.backbones.pretrained import Preprocessing, PretrainedBackbone, import_hub


class TimmBackbone(PretrainedBackbone):
    """timm:NAME or timm:FOLDER, any timm model without its classifier."""

    @staticmethod
    def load(source: str, image_size: int | None) -> tuple[nn.Module, Any, Preprocessing]:
        timm = import_hub("timm")
        name = f"local-dir:{source}" if Path(source).is_dir() else source
        model = timm.create_model(name, pretrained=True, num_classes=0)
        data = timm.data.resolve_model_data_config(model)
        size, options = image_size or data["input_size"][-1], {}
        if size != data["input_size"][-1] and model.pretrained_cfg.get("fixed_input_size"):
            options = {"img_size": size}
            model = timm.create_model(name, pretrained=True, num_classes=0, **options)
        architecture = {"model_name": model.pretrained_cfg["architecture"], **options}
        mean, std = list(data["mean"]), list(data["std"])
        preprocessing = Preprocessing(size, data["crop_pct"], data["interpolation"], mean, std)
        return model, architecture, preprocessing

    @staticmethod
    def rebuild(architecture: Any) -> nn.Module:
        return import_hub("timm").create_model(**architecture, pretrained=False, num_classes=0)

    def tokens(self, pixels: Tensor) -> tuple[Tensor, Tensor] | None:
        trunk: Any = self.trunk
        if not hasattr(trunk, "num_prefix_tokens"):
            return None
        last = trunk.forward_features(pixels)
        return trunk.forward_head(last), last[:, trunk.num_prefix_tokens :]
