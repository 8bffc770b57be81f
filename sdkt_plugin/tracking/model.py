"""A trained run as an MLflow model. Stored models name this module, so it must stay here."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.engine.runs import load_run

_INPUTS = ("support_x", "support_y", "query_x")


class FewShotModel:
    """Predicts for queries from a support set, with the settings and temperature of one test."""

    def __init__(self, run_dir: str) -> None:
        run = load_run(run_dir)
        self._regression = run.method.problem.ways is None
        self._method = run.method
        self._adapt = run.as_in(next(iter(run.folder.results()), None))

    def predict(self, task: Mapping[str, Any], params: Any = None) -> dict[str, np.ndarray]:
        """One task, without a task axis. Images are `(items, channels, height, width)`.

        Returns:
            `labels`, and `probabilities` in the order of `classes`; in regression, `mean` and any
            `variance`.
        """
        if not (isinstance(task, Mapping) and task.keys() >= set(_INPUTS)):
            raise SdktError(f"the model takes one task; pass a dict of {', '.join(_INPUTS)}")
        support, query = _inputs(task["support_x"]), _inputs(task["query_x"])
        for inputs in (support, query):
            self._check(inputs)
        targets = np.asarray(task["support_y"])
        if len(targets) != support.shape[1]:
            raise SdktError(f"{support.shape[1]} support items have {len(targets)} labels")
        if self._regression:
            found = self._adapt(support, _inputs(targets.astype(float))).predict(query)
            parts = {"mean": found.scores, "variance": found.variance}
            return {name: part[0].numpy() for name, part in parts.items() if part is not None}
        classes, labels = np.unique(targets, return_inverse=True)
        if len(classes) < 2:
            raise SdktError("the support set has one class; give it two or more")
        found = self._adapt(support, torch.from_numpy(labels).view(1, -1)).predict(query)
        return {
            "labels": classes[found.labels[0].numpy()],
            "probabilities": found.probabilities[0].numpy(),
            "classes": classes,
        }

    def _check(self, inputs: torch.Tensor) -> None:
        backbone = self._method.backbone
        channels_first = inputs.ndim != 5 or inputs.shape[2] in (1, 3, backbone.input_shape[0])
        with suppress(RuntimeError, SdktError):
            if (
                channels_first
                and self._method.encode(inputs[:, :1]).shape[2] == backbone.out_features
            ):
                return
        raise SdktError(
            f"the model takes items of shape {backbone.input_shape}, and is given "
            f"{tuple(inputs.shape[2:])}; resize them, and put any channels first"
        )


def _inputs(values: Any) -> torch.Tensor:
    """Whole numbers are pixels from 0 to 255."""
    items = torch.tensor(np.asarray(values))[None]
    return items.float() if items.is_floating_point() or items.ndim != 5 else items / 255


def _load_pyfunc(data_path: str) -> FewShotModel:
    return FewShotModel(data_path)
