"""A whole experiment: check it, meta-train, meta-test, and store it in a run folder."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from sdkt_plugin import registry
from sdkt_plugin.api.dataset import Dataset, SplitName
from sdkt_plugin.api.method import FeatureMethod, Problem
from sdkt_plugin.base.device import resolve_device
from sdkt_plugin.base.progress import notice
from sdkt_plugin.config.run_config import RunConfig, is_pretrained
from sdkt_plugin.engine.assembly import as_tested, build_backbone
from sdkt_plugin.engine.evaluation import Tester
from sdkt_plugin.engine.predictions import Evaluator
from sdkt_plugin.engine.runs import Run, load_weights, save_weights
from sdkt_plugin.engine.splits import Splits
from sdkt_plugin.engine.training import History, Observer, Trainer, training_protocol
from sdkt_plugin.kernels import MAX_DENSE_ITEMS
from sdkt_plugin.records.result import Result
from sdkt_plugin.records.run_folder import HISTORY, WEIGHTS, Reporter, RunFolder, claim_run


class Experiment:
    """A config with its data and its untrained method. Making one checks that they all fit.

    Args:
        dataset: one that is an object, in place of the one that the config names.
        pretrained: a stored backbone's `description`, to check a config without the hub.
    """

    def __init__(
        self, config: RunConfig, dataset: Dataset | None = None, pretrained: Any = None
    ) -> None:
        self.config, self.device = config, resolve_device(config.device)
        backbone = None
        torch.manual_seed(config.seed)
        if is_pretrained(config.backbone):
            backbone = build_backbone(
                config.backbone, (), config.image_size, config.finetune, pretrained
            )
        self.splits = splits = Splits.of(config, backbone, dataset)
        self.notes = [
            note
            for name in ("test", "val")
            for note in splits[name].check_protocol(splits.protocol(config, name))
        ]
        sample = splits["val"].episodes(splits.protocol(config, "val"), 0, [0])
        if splits.dataset.regression:
            problem = Problem(ways=None, outputs=sample.support_y[0, 0].numel())
        else:  # A run that trains nothing has no use for the training split, and does not read it.
            problem = Problem(config.ways, config.steps and (splits["train"].count_classes() or 0))
        if backbone is None:
            torch.manual_seed(config.seed)  # Loading data may or may not have drawn numbers.
            backbone = build_backbone(config.backbone, tuple(sample.support_x.shape[2:]))
        self.method = registry.methods.load(config.method)(backbone, problem, **config.settings)
        self.method.mixed_precision = config.precision == "bfloat16"
        if config.steps:
            self.notes += splits["train"].check_protocol(training_protocol(config, self.method))
        if config.ways * config.shots > MAX_DENSE_ITEMS:
            self._try_support_size()
        self._random_state = torch.get_rng_state()

    def _try_support_size(self) -> None:
        """Let a strategy that forms the whole kernel matrix refuse before any training."""
        method, config = as_tested(self.method, self.config), self.config
        if isinstance(method, FeatureMethod):
            labels = torch.arange(config.ways * config.shots)[None] % config.ways
            features = torch.zeros(*labels.shape, method.backbone.out_features)
            method.fit(features, labels if method.problem.ways else labels.float())

    @cached_property
    def data_digests(self) -> dict[str, str]:
        trained: list[SplitName] = ["train"] if self.config.steps else []
        return self.splits.digests(*trained, "val", "test")

    def train(self, folder: RunFolder, observer: Observer | None = None) -> Run:
        """Meta-train into `folder`, or go on from the checkpoint or the weights that it holds."""
        config, method = self.config, self.method.to(self.device)
        torch.set_rng_state(self._random_state)  # As if no other had been made since.
        folder.create(config, self.data_digests)
        if folder.weights_path.exists():
            load_weights(method, WEIGHTS.read_tensors(folder.weights_path)[0])
            return Run(folder, config, method.eval())
        for note in self.notes:
            notice(note)
        history = History()
        if config.steps:
            with self.splits.fed("train") as split:
                trainer = Trainer(method, config, self.splits.dataset, split, self.device)
                history = trainer.fit(self.validate, folder.checkpoint_path, observer)
        kept = {name: getattr(history, name) for name in ("rows", "best_step", "seconds")}
        HISTORY.write_json(folder.history_path, kept)
        save_weights(folder, method)  # Last, because it marks the training as finished.
        folder.checkpoint_path.unlink(missing_ok=True)
        return Run(folder, config, method.eval())

    def trainer(self) -> Trainer:
        """For stepping by hand, on the images themselves."""
        method, splits = self.method.to(self.device), self.splits
        return Trainer(method, self.config, splits.dataset, splits["train"], self.device)

    def validate(self) -> dict[str, Any]:
        """The metrics of the current weights on the validation episodes."""
        config, method = self.config, as_tested(self.method, self.config)
        episodes = (self.splits.protocol(config, "val"), config.seed, config.val_episodes)
        with self.splits.fed("val") as split:
            return Evaluator(split, self.device)(method, *episodes).metrics()

    def run(
        self, out: Path, report: Reporter | None = None, *, resume: bool = True, reuse: bool = False
    ) -> Result:
        """Train and test in a folder of its own under `out`; see `run_all`."""
        with claim_run(out, self.config, self.data_digests, resume=resume, reuse=reuse) as folder:
            if folder.config_path.exists() and (finished := folder.own_result()):
                folder.report(finished, report)
                return finished
            return Tester(self.train(folder), self.splits, self.config).test_and_store(
                "test", report
            )


def run(
    config: RunConfig,
    out: Path | str = "runs",
    *,
    dataset: Dataset | None = None,
    resume: bool = True,
) -> Result:
    """Meta-train and meta-test, in a new folder under `out`.

    Args:
        dataset: the object that was given to `configure`, if the dataset was one.
        resume: go on with an interrupted run of the same config and data, if `out` holds one.
    """
    return Experiment(config, dataset).run(Path(out), resume=resume)


def run_all(
    configs: Sequence[RunConfig],
    out: Path,
    report: Reporter,
    *,
    resume: bool = True,
    reuse: bool = False,
) -> list[Result]:
    """Run each config, and `report` its result as soon as it is stored.

    All are checked against the data before the first one trains. With `reuse`, a finished run of
    an equal config under `out` is not repeated.
    """
    waiting, results = [Experiment(config) for config in configs], []
    while waiting:  # Each is let go in its turn, and with it its share of the device.
        results.append(waiting.pop(0).run(out, report, resume=resume, reuse=reuse))
    return results
