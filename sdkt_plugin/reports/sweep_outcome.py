"""What a sweep found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sdkt_plugin.records.sweep_folder import SweepFolder, SweepState
from sdkt_plugin.records.trial import Trial
from sdkt_plugin.reports.front import Comparison, Entry, compare


@dataclass(frozen=True)
class Outcome:
    """A sweep as its folder holds it."""

    folder: SweepFolder
    state: SweepState
    trials: list[Trial]

    @classmethod
    def read(cls, folder: SweepFolder) -> "Outcome":
        return cls(folder, folder.state(), folder.trials())

    def comparisons(self) -> list[Comparison]:
        """All finished trials on the validation classes, then the front on the test classes."""
        tested = [Entry(t.name, t.test, t.settings) for t in front(self.trials) if t.test]
        return _validated(self.trials) + compare(tested)

    def best(self) -> list[Trial]:
        """For each protocol, the most accurate trial within the sweep's `at_most_vectors`."""
        found = (c.best(self.state.spec.at_most_vectors) for c in _validated(self.trials))
        names = {entry.name for entry in found if entry}
        return [trial for trial in self.trials if trial.name in names]

    def summary(self) -> dict[str, Any]:
        """The sweep as `--json` prints it."""
        chosen = [trial.name for trial in front(self.trials)]
        return {
            "trials": [trial.summary() | {"pareto": trial.name in chosen} for trial in self.trials],
            "front": chosen,
            "best": [trial.name for trial in self.best()],
            "status": self.state.status,
            "timing": self.state.timing.summary(),
            "sweep_dir": str(self.folder.path),
        }


def front(trials: Sequence[Trial]) -> list[Trial]:
    """The trials on the front of their protocol, judged on validation classes alone."""
    by_name = {trial.name: trial for trial in trials}
    return [by_name[entry.name] for group in _validated(trials) for entry in group.front]


def _validated(trials: Sequence[Trial]) -> list[Comparison]:
    return compare([Entry(t.name, t.validation, t.settings) for t in trials if t.validation])
