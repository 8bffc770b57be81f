"""Testing a trained run, as often and in as many ways as wanted, on features computed once."""

import time
from collections.abc import Mapping
from typing import Any

from sdkt_plugin import registry
from sdkt_plugin.api.calibration import Calibration
from sdkt_plugin.api.dataset import Dataset, SplitName
from sdkt_plugin.api.method import Method
from sdkt_plugin.config.run_config import RunConfig, is_pretrained, reconfigure
from sdkt_plugin.engine.assembly import as_tested, build_dataset
from sdkt_plugin.engine.evaluation import Evaluator
from sdkt_plugin.engine.run_data import RunData
from sdkt_plugin.engine.runs import Run
from sdkt_plugin.records.result import Result


class Tester:
    """Tests one run on one dataset. It stores nothing in the run's folder.

    Args:
        changes: test-time keys and settings that differ from the run's in every test.
        dataset: a dataset that is an object, in place of the one that the config names.
    """

    __test__ = False  # For pytest, which collects by name.

    def __init__(
        self, run: Run, changes: Mapping[str, Any] | None = None, dataset: Dataset | None = None
    ) -> None:
        self.run = run
        self.config = reconfigure(run.config, changes) if changes else run.config
        backbone = run.method.backbone
        self.data = RunData(dataset or build_dataset(self.config, backbone), backbone)
        self.device = next(run.method.parameters()).device
        self._evaluators: dict[tuple[str, str], Evaluator] = {}

    def test(self, changes: Mapping[str, Any] | None = None, split: SplitName = "test") -> Result:
        """Tune and calibrate on the validation classes, then measure on `split`."""
        started = time.perf_counter()
        config = reconfigure(self.config, changes) if changes else self.config
        protocol = self.data.protocol(config, split)
        notes = self.data.check(split, protocol)
        try:
            method, tuned, calibration = self.prepare(config)
            evaluate = self._evaluator(split, config)
            outcome = evaluate(method, protocol, config.seed, config.episodes, outsiders=True)
        finally:
            self.data.save_features()
        if is_pretrained(config.backbone) and self.data.dataset.pretraining_note:
            notes.append(self.data.dataset.pretraining_note)
        return Result(
            method=config.method,
            strategy=config.strategy or _strategy_name(method),
            backend=outcome.backend,
            backbone=config.backbone,
            dataset=config.dataset,
            split=split,
            ways=protocol.ways,
            shots=protocol.shots,
            queries=protocol.queries,
            seed=config.seed,
            transductive=method.transductive,
            episodes=config.episodes,
            classes=self.data.usable_classes(split, protocol),
            support_size=protocol.ways * protocol.shots,
            temperature=None if outcome.regression else calibration.temperature,
            train_seconds=self.run.folder.history()["seconds"],
            test_seconds=time.perf_counter() - started,
            run_dir=str(self.run.folder.path),
            tuned=tuned,
            notes=notes,
            config=config.to_dict(),
            **outcome.metrics(calibration),
        )

    def prepare(self, config: RunConfig) -> tuple[Method, dict[str, Any], Calibration]:
        """The method as it is tested, the settings chosen for it, and its calibration."""
        method = as_tested(self.run.method, config)
        calibrating = config.probabilities == "calibrated" and not self.data.dataset.regression
        tuned: dict[str, Any] = {}
        calibration = Calibration(link=config.probabilities)
        if config.tune or calibrating:
            validate = self._evaluator("val", config)
            episodes = (self.data.protocol(config, "val"), config.seed, config.val_episodes)
            if config.tune:
                tuned = validate.tune(method, *episodes)
                method = method.with_settings(**tuned)
            if calibrating:
                calibration = validate(method, *episodes).fit_calibration()
        return method, tuned, calibration

    def _evaluator(self, split: SplitName, config: RunConfig) -> Evaluator:
        key = split, config.precision
        if key not in self._evaluators:
            self._evaluators[key] = Evaluator(self.data.split(split), self.device)
        return self._evaluators[key]


def _strategy_name(method: Method) -> str | None:
    """The registered name of a kernel method's own strategy."""
    return registry.strategies.name_of(getattr(method, "Strategy", None))
