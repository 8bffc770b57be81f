"""A trained run: its weights on disk, and the method that they load into."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from sdkt_plugin import registry
from sdkt_plugin.api.calibration import Calibration
from sdkt_plugin.api.head import Head
from sdkt_plugin.api.method import Method, Problem
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.engine.assembly import as_tested, build_backbone, resolve_device
from sdkt_plugin.records.run_folder import WEIGHTS, RunFolder


@dataclass(frozen=True)
class Run:
    """A trained method with its config and folder.

    Example:
        >>> head = load_run("runs/digits-sparse-dkt-0a1b2c3d").adapt(support_x, support_y)
        >>> head.predict(query_x).probabilities
    """

    folder: RunFolder
    config: RunConfig
    method: Method

    def adapt(self, support_x: Tensor, support_y: Tensor) -> Head:
        """Adapt as the run's own test did: with its strategy, tuned settings and temperature."""
        tested = self.folder.own_result(split=None)
        method = as_tested(self.method, self.config).with_settings(**tested.tuned if tested else {})
        temperature = (tested and tested.temperature) or 1.0
        calibration = Calibration(temperature, self.config.probabilities)
        return replace(method.adapt(support_x, support_y), calibration=calibration)


def describe_method(method: Method) -> dict[str, Any]:
    """What `rebuild_method` needs beside the config, as plain data."""
    return {
        "problem": asdict(method.problem),
        "input_shape": list(method.backbone.input_shape),
        "pretrained": getattr(method.backbone, "description", None),
    }


def rebuild_method(
    config: RunConfig, described: dict[str, Any], weights: dict[str, Tensor]
) -> Method:
    """The method with these weights, in evaluation mode on the CPU. It needs no data or network."""
    backbone = build_backbone(
        config.backbone,
        tuple(described["input_shape"]),
        finetune=config.finetune,
        description=described["pretrained"],
    )
    kind = registry.methods.load(config.method)
    method = kind(backbone, Problem(**described["problem"]), **config.settings)
    try:
        method.load_state_dict(weights)
    except RuntimeError as error:
        raise SdktError(
            f"the stored weights do not fit {config.method} on {config.backbone} "
            f"({' '.join(str(error).split())[:200]}); install the versions that they were made with"
        ) from error
    return method.eval()


def save_weights(folder: RunFolder, method: Method) -> None:
    WEIGHTS.write_tensors(folder.weights_path, method.state_dict(), describe_method(method))


def load_run(run_dir: Path | str, device: str = "cpu") -> Run:
    """Open a folder that `sdkt run` made."""
    folder = RunFolder(run_dir)
    config = folder.config()
    if not folder.weights_path.exists():
        raise SdktError(f"{folder.path} has not finished training; repeat its command to resume it")
    weights, described = WEIGHTS.read_tensors(folder.weights_path)
    return Run(
        folder, config, rebuild_method(config, described, weights).to(resolve_device(device))
    )
