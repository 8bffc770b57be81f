"""A whole experiment: check it, meta-train, meta-test, and store it in a run folder."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from sdkt_plugin import registry
from sdkt_plugin.api.dataset import Dataset, SplitName
from sdkt_plugin.api.method import FeatureMethod
from sdkt_plugin.base.progress import notice
from sdkt_plugin.config.run_config import RunConfig, is_pretrained
from sdkt_plugin.engine.assembly import as_tested, build_backbone, build_dataset, resolve_device
from sdkt_plugin.engine.evaluation import Evaluator
from sdkt_plugin.engine.run_data import RunData
from sdkt_plugin.engine.runs import Run, load_run, save_weights
from sdkt_plugin.engine.tester import Tester
from sdkt_plugin.engine.training import History, Observer, Trainer, training_protocol
from sdkt_plugin.kernels import MAX_DENSE_ITEMS
from sdkt_plugin.records.result import Result
from sdkt_plugin.records.run_folder import HISTORY, RunFolder, claim
from sdkt_plugin.reports.plotting import plot_calibration, plot_fits

_TASKS_DRAWN = 3


class Experiment:
    """A config with its data and its untrained method. Making one checks that they all fit."""

    def __init__(self, config: RunConfig, dataset: Dataset | None = None) -> None:
        self.config, self.device = config, resolve_device(config.device)
        self._given_dataset = dataset
        backbone = None
        torch.manual_seed(config.seed)
        if is_pretrained(config.backbone):
            backbone = build_backbone(
                config.backbone, image_size=config.image_size, finetune=config.finetune
            ).to(self.device)
        self.data = RunData(dataset or build_dataset(config, backbone), backbone)
        problem = self.data.problem(config)
        if backbone is None:
            shape = self.data.input_shape()
            torch.manual_seed(config.seed)  # Loading data may or may not have drawn numbers.
            backbone = build_backbone(config.backbone, shape)
        self.method = registry.methods.load(config.method)(backbone, problem, **config.settings)
        self.method.to(self.device).mixed_precision = config.precision == "bfloat16"

        self.notes = self.data.check("test", self.data.protocol(config, "test"))
        self.notes += self.data.check("val", self.data.protocol(config, "val"))
        if config.steps:
            self.notes += self.data.check("train", training_protocol(config, self.method))
        if config.ways * config.shots > MAX_DENSE_ITEMS:
            self._try_support_size()

    def _try_support_size(self) -> None:
        """Let a strategy that forms the whole kernel matrix refuse before any training."""
        method, config = as_tested(self.method, self.config), self.config
        if isinstance(method, FeatureMethod):
            labels = (
                torch.arange(config.ways * config.shots, device=self.device)[None] % config.ways
            )
            features = labels.new_zeros(*labels.shape, method.backbone.out_features).float()
            method.fit(features, labels if method.problem.ways else labels.float())

    def train(self, folder: RunFolder, observer: Observer | None = None) -> Run:
        """Meta-train into `folder`, or go on from the checkpoint or the weights that it holds."""
        folder.create(self.config)
        if folder.weights_path.exists():
            return load_run(folder.path, self.config.device)
        for note in self.notes:
            notice(note)
        history = History()
        if self.config.steps:
            try:
                history = self.trainer().fit(self.validate, folder.checkpoint_path, observer)
            finally:
                self.data.save_features()
        kept = {name: getattr(history, name) for name in ("rows", "best_step", "seconds")}
        HISTORY.write_json(folder.history_path, kept)
        save_weights(folder, self.method)  # Last, because it marks the training as finished.
        folder.checkpoint_path.unlink(missing_ok=True)
        return Run(folder, self.config, self.method.eval())

    def trainer(self) -> Trainer:
        data = self.data
        return Trainer(self.method, self.config, data.dataset, data.split("train"), self.device)

    def validate(self) -> dict[str, Any]:
        """The metrics of the current weights on the validation episodes."""
        config, evaluate = self.config, Evaluator(self.data.split("val"), self.device)
        protocol = self.data.protocol(config, "val")
        method = as_tested(self.method, config)
        return evaluate(method, protocol, config.seed, config.val_episodes).metrics()

    def run(self, out: Path | str = "runs", *, resume: bool = True, reuse: bool = False) -> Result:
        """Train and test in a folder of its own under `out`; see `run`."""
        with claim(Path(out), self.config, resume=resume, reuse=reuse) as folder:
            if reuse and folder.config_path.exists() and (finished := folder.own_result()):
                return finished
            return _test_and_store(Tester(self.train(folder), dataset=self._given_dataset), "test")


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
        resume: go on with an interrupted run of the same config, if `out` holds one.
    """
    return Experiment(config, dataset).run(out, resume=resume)


def run_all(
    configs: Sequence[RunConfig],
    out: Path,
    report: Callable[[Result, list[Path]], None],
    *,
    resume: bool = True,
    reuse: bool = False,
) -> list[Result]:
    """Run each config, and `report` its result and figures as soon as it has them.

    All are checked against the data before the first one trains. With `reuse`, a finished run of
    an equal config under `out` is not repeated.
    """
    for config in configs[1:]:
        Experiment(config)  # Made again in its turn, when it finds the features of those before.
    results = []
    for config in configs:
        results.append(Experiment(config).run(out, resume=resume, reuse=reuse))
        report(results[-1], figures_of(results[-1]))
    return results


def evaluate(
    run_dir: Path | str,
    changes: Mapping[str, Any] | None = None,
    *,
    split: SplitName = "test",
    dataset: Dataset | None = None,
) -> Result:
    """Test a trained run again, with other test-time keys, and add the result to its folder."""
    return _test_and_store(open_tester(run_dir, changes, dataset), split)


def open_tester(
    run_dir: Path | str, changes: Mapping[str, Any] | None = None, dataset: Dataset | None = None
) -> Tester:
    """A tester for a stored run, on the best device here unless `changes` names one."""
    changes = {"device": "auto", **(changes or {})}
    if dataset is not None:
        changes["dataset"] = dataset
    return Tester(load_run(run_dir, str(changes["device"])), changes, dataset)


def figures_of(result: Result) -> list[Path]:
    """The pictures that were stored with a result: its calibration, or its regression fits."""
    return [path for path in [RunFolder(result.run_dir).figure_path(result)] if path.exists()]


def _test_and_store(tester: Tester, split: SplitName) -> Result:
    result = tester.test(split=split)
    tester.run.folder.add_result(result)
    path = tester.run.folder.figure_path(result)
    if not result.regression:
        plot_calibration(path, {result.label: result})
    elif tester.run.method.backbone.input_shape == (1,):
        protocol = tester.data.protocol(tester.config, split)
        tasks = tester.data.split(split).episodes(protocol, result.seed, range(_TASKS_DRAWN))
        tasks = tasks.to(tester.device)
        method = as_tested(tester.run.method, tester.config).with_settings(**result.tuned)
        plot_fits(path, method.adapt(tasks.support_x, tasks.support_y), tasks, result.label)
    return result
