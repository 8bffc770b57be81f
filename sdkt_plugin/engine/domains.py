"""The data of one run's tests: which classes each is made on, and which it is calibrated on."""

import os
from collections.abc import Mapping

from sdkt_plugin.api.backbone import Backbone
from sdkt_plugin.api.dataset import Dataset
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.config.run_config import OBJECT, RunConfig
from sdkt_plugin.engine.assembly import build_dataset
from sdkt_plugin.engine.splits import Splits


class Domains:
    """Every dataset that a run meets, each loaded once.

    Args:
        own: the run's config.
        given: datasets that are objects, by the name that a config has for them.
        inherited: what the run's origin was trained on, as `Result.trained_on` has it.
        validating: whether a tested dataset's validation classes are measured too.
        tuning: whether some test will tune, even if the one at hand does not.
    """

    def __init__(
        self,
        own: RunConfig,
        backbone: Backbone | None,
        given: Mapping[str, Dataset] = {},
        inherited: str | None = None,
        *,
        validating: bool = False,
        tuning: bool = False,
    ) -> None:
        self._own, self._backbone, self._given, self._tuning = own, backbone, given, tuning
        # Which classes of a folder an origin has seen is not on record.
        self._divided = validating or any(map(os.path.isabs, (inherited or "").split(" then ")))
        self._loaded: dict[str, Splits] = {}

    def tested(self, config: RunConfig) -> Splits:
        """A folder that is only tested on offers all the classes that the run has not seen."""
        splits = self._splits(config)
        if self._divided or not splits.named:
            return splits
        if (undivided := splits.undivided(self._seen(config))) is None:
            return splits
        if (self._tuning or config.tune) and self._problem(self._source(config), config):
            return splits  # There is nothing to tune on but its own validation classes.
        return undivided

    def validation(self, config: RunConfig) -> Splits:
        """The tested dataset if its validation classes suit the test, else the run's own."""
        tested, source = self.tested(config), self._source(config)
        problems = []
        for splits in filter(None, [None if tested.whole else tested, source]):
            if not (problem := self._problem(splits, config)):
                return splits
            problems.append(problem)
        raise SdktError(problems[0] if problems else f"all classes of {config.dataset} are tested")

    def base(self, config: RunConfig) -> Splits | None:
        """The dataset that the run was trained on, if it was and that is within reach."""
        unnamed = self._own.dataset.startswith(OBJECT) and self._own.dataset not in self._given
        if unnamed or not self._own.total_steps:
            return None
        return self._splits(config) if self._is_own(config) else self._source(config)

    def stamp(self, config: RunConfig) -> str | None:
        """Of the whole dataset, however it is divided."""
        return self._splits(config).stamp

    def _is_own(self, config: RunConfig) -> bool:
        return config.dataset_label == self._own.dataset_label

    def _seen(self, config: RunConfig) -> Dataset | None:
        own = self._own
        if not own.total_steps or own.dataset.startswith(OBJECT):
            return None
        try:
            return self._splits(own).dataset
        except SdktError:  # Perhaps it has moved, to become the very folder that is tested.
            return self._splits(config).dataset

    def _source(self, config: RunConfig) -> Splits | None:
        if self._is_own(config) or self._own.dataset.startswith(OBJECT):
            return None
        try:
            return self._splits(self._own)
        except SdktError:
            return None

    def _splits(self, config: RunConfig) -> Splits:
        key = repr((config.dataset_label, config.data_root, config.skip_unreadable, config.framing))
        if key not in self._loaded:
            given = self._given.get(config.dataset)
            dataset = given or build_dataset(config, self._backbone)
            self._loaded[key] = Splits(
                dataset,
                self._backbone,
                config.dataset_label,
                named=not given,
                uncropped=config.framing == "whole",
            )
        return self._loaded[key]

    @staticmethod
    def _problem(splits: Splits | None, config: RunConfig) -> str | None:
        """Why validation episodes of the config's protocol cannot be drawn, if they cannot."""
        if splits is None:
            return "there is no such dataset"
        try:
            splits["val"].check_protocol(splits.protocol(config, "val"))
        except SdktError as error:
            return str(error)
        return None
