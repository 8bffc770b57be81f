"""Starting from the encoder of another run."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from sdkt_plugin.api.backbone import Backbone
from sdkt_plugin.api.method import Method
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.storage import tensor_fingerprint, under
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.engine.assembly import build_backbone
from sdkt_plugin.records.run_folder import RunFolder


@dataclass(frozen=True)
class Origin:
    """The run that `init_run` names. Its method need not be installed."""

    folder: RunFolder
    weights: dict[str, Tensor]
    described: dict[str, Any]

    @classmethod
    def open(cls, run_dir: str) -> Self:
        folder = RunFolder(run_dir)
        return cls(folder, *folder.weights())

    def backbone(self, config: RunConfig) -> Backbone:
        """Its trained backbone, of which as much is trainable as `config` says."""
        if (theirs := self.folder.config().backbone) != config.backbone:
            raise SdktError(
                f"{self.folder.path} is a {theirs}, not {config.backbone}; leave out --backbone"
            )
        shape, pretrained = tuple(self.described["input_shape"]), self.described["pretrained"]
        backbone = build_backbone(config.backbone, shape, None, config.finetune, pretrained)
        if backbone.load_state_dict(under("backbone.", self.weights), strict=False).unexpected_keys:
            raise SdktError(f"{self.folder.path} has a trained projection; set finetune=projection")
        return backbone

    def lend_kernel(self, method: Method, config: RunConfig) -> None:
        """Give a method the trained kernel too, if it has one of the same kind."""
        theirs = self.folder.config()
        alike = theirs.settings.get("kernel") == config.settings.get("kernel")
        if alike and theirs.finetune == config.finetune and hasattr(method, "kernel"):
            method.feature_kernel().load_state_dict(under("kernel.", self.weights), strict=False)

    def record(self) -> dict[str, Any]:
        """What a result says of it. `train_seconds` includes those of its own origin."""
        folder = self.folder
        earlier = folder.origin() or {"train_seconds": 0.0}
        return {
            "run_dir": str(folder.path),
            "run_id": folder.id(),
            "method": folder.config().method,
            "trained_on": folder.trained_on(),
            "train_seconds": folder.history()["seconds"] + earlier["train_seconds"],
        }

    def digest(self) -> str:
        return tensor_fingerprint(self.weights)
