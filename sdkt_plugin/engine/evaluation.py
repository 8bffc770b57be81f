"""Testing a trained run, as often and in as many ways as wanted, on features computed once."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sdkt_plugin import registry
from sdkt_plugin.api.calibration import Calibration
from sdkt_plugin.api.dataset import Dataset, SplitName
from sdkt_plugin.api.method import Method
from sdkt_plugin.base.settings import tuning_points
from sdkt_plugin.config.resolve import reconfigure
from sdkt_plugin.config.run_config import RunConfig, is_pretrained
from sdkt_plugin.engine.assembly import as_tested
from sdkt_plugin.engine.predictions import Evaluator
from sdkt_plugin.engine.runs import Run, load_run
from sdkt_plugin.engine.splits import Splits
from sdkt_plugin.records.result import Result, merit
from sdkt_plugin.records.run_folder import Reporter
from sdkt_plugin.reports.plotting import plot_calibration, plot_fits
from sdkt_plugin.rvm.convergence import tally

_TASKS_DRAWN = 3


def evaluate(
    run_dir: Path | str,
    changes: Mapping[str, Any] | None = None,
    *,
    split: SplitName = "test",
    dataset: Dataset | None = None,
) -> Result:
    """Test a trained run again, with other test-time keys, and add the result to its folder."""
    return Tester.open(run_dir, changes, dataset).test_and_store(split)


class Tester:
    """Tests one run on one dataset.

    Attributes:
        config: the run's, with the test-time keys that differ from it in every test.
        warm: see `Evaluator`.
    """

    __test__ = False  # For pytest, which collects by name.

    def __init__(self, run: Run, splits: Splits, config: RunConfig, warm: bool = False) -> None:
        self.run, self.splits, self.config, self.warm = run, splits, config, warm
        self.device = next(run.method.parameters()).device
        self._evaluators: dict[tuple[str, str, bool], Evaluator] = {}

    @classmethod
    def open(
        cls,
        run_dir: Path | str,
        changes: Mapping[str, Any] | None = None,
        dataset: Dataset | None = None,
        warm: bool = False,
    ) -> "Tester":
        """For a stored run, on the best device here unless `changes` names one."""
        changes = {"device": "auto", **(changes or {})}
        if dataset is not None:
            changes["dataset"] = dataset
        run = load_run(run_dir, str(changes["device"]))
        config, backbone = reconfigure(run.config, changes), run.method.backbone
        return cls(run, Splits.of(config, backbone, dataset), config, warm)

    def test(self, changes: Mapping[str, Any] | None = None, split: SplitName = "test") -> Result:
        """Tune and calibrate on the validation classes, then measure on `split`."""
        started = time.perf_counter()
        config = reconfigure(self.config, changes) if changes else self.config
        tested, protocol = self.splits[split], self.splits.protocol(config, split)
        notes = tested.check_protocol(protocol)
        with tally():
            method, tuned, calibration = self.prepare(config)
            with self.evaluator(split, config) as predict:
                found = predict(method, protocol, config.seed, config.episodes, outsiders=True)
        dataset = self.splits.dataset
        if is_pretrained(config.backbone) and dataset.pretraining_note:
            notes = [*notes, dataset.pretraining_note]
        if found.unconverged:
            notes = [*notes, f"{100 * found.unconverged:.3g}% of the RVM fits did not converge"]
        if found.warm:
            notes = [*notes, "an RVM went on from its fit at the budget before; eval starts afresh"]
        own_strategy = registry.strategies.name_of(getattr(method, "Strategy", None))
        return Result(
            method=config.method,
            strategy=config.strategy or own_strategy,
            backbone=config.backbone,
            dataset=config.dataset,
            data_digest=self.splits.digests(split).get(split),
            trained_on=self.run.folder.trained_on(),
            origin=self.run.folder.origin(),
            split=split,
            **vars(protocol),
            seed=config.seed,
            transductive=method.transductive,
            episodes=config.episodes,
            classes=tested.count_classes(protocol),
            support_size=protocol.ways * protocol.shots,
            temperature=None if dataset.regression else calibration.temperature,
            train_seconds=self.run.folder.history()["seconds"],
            test_seconds=time.perf_counter() - started,
            run_dir=str(self.run.folder.path),
            tuned=tuned,
            notes=notes,
            config=config.to_dict(),
            **found.metrics(calibration),
        )

    def test_and_store(self, split: SplitName = "test", report: Reporter | None = None) -> Result:
        """Test, add the result and its figure to the run's folder, and `report` it."""
        result = self.test(split=split)
        self._draw(result, split)
        self.run.folder.add_result(result, report)
        return result

    def prepare(self, config: RunConfig) -> tuple[Method, dict[str, Any], Calibration]:
        """The method as it is tested, the settings chosen for it, and its calibration."""
        method = as_tested(self.run.method, config)
        grid = method.tuning_grid if config.tune else {}
        calibrating = config.probabilities == "calibrated" and not self.splits.dataset.regression
        calibration = Calibration(link=config.probabilities)
        if not (grid or calibrating):
            return method, {}, calibration
        episodes = (self.splits.protocol(config, "val"), config.seed, config.val_episodes)
        points = tuning_points(grid)
        with self.evaluator("val", config) as predict:
            tried = ((point, predict(method.with_settings(**point), *episodes)) for point in points)
            tuned, found = max(tried, key=lambda each: merit(each[1].metrics()))
        calibration = found.fit_calibration() if calibrating else calibration
        return method.with_settings(**tuned), tuned, calibration

    @contextmanager
    def evaluator(self, split: SplitName, config: RunConfig) -> Iterator[Evaluator]:
        with self.splits.fed(split) as inputs:
            new = Evaluator(inputs, self.device, self.warm)
            yield self._evaluators.setdefault((split, config.precision, config.mirror), new)

    def _draw(self, result: Result, split: SplitName) -> None:
        path = self.run.folder.figure_path(result)
        if not result.regression:
            plot_calibration(path, {result.label: result})
        elif self.run.method.backbone.input_shape == (1,):
            protocol = self.splits.protocol(self.config, split)
            tasks = self.splits[split].episodes(protocol, result.seed, range(_TASKS_DRAWN))
            tasks = tasks.to(self.device)
            method = as_tested(self.run.method, self.config).with_settings(**result.tuned)
            plot_fits(path, method.adapt(tasks.support_x, tasks.support_y), tasks, result.label)
