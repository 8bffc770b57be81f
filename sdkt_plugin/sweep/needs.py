"""Whether a node has the plugins and the data that a study's jobs need."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from sdkt_plugin.api.dataset import SplitName
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.config.resolve import configure
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.engine.experiment import Experiment
from sdkt_plugin.sweep.checkpoints import Checkpoints

_OF_DATA = ("dataset_label", "data_root", "skip_unreadable", "framing", "ways", "shots", "queries")
_OF_TESTS = (*_OF_DATA, "sampler_label", "strategy", "tune")
_OF_TRAININGS = (*_OF_DATA, "method", "backbone", "image_size", "init_run")
_UNTRAINED: dict[str, Any] = {"steps": 0, "train_stages": [], "init_run": None}


@dataclass(frozen=True)
class Setup:
    """A training, unless that is `trained` already, and a test of it."""

    training: RunConfig
    test: RunConfig
    split: SplitName = "test"
    validating: bool = False
    tuning: bool = False
    trained: bool = False


@dataclass(frozen=True)
class Needs:
    """What a node must have. `pretrained` describes a trained run's backbone to spare the hub."""

    groups: list[list[Setup]]
    devices: set[str]
    pretrained: Any = None

    @classmethod
    def of(cls, setups: Iterable[Setup], pretrained: Any = None) -> "Needs":
        """One setup for each combination of plugins, data and protocols, by training."""
        groups: dict[str, dict[str, Setup]] = {}
        devices = set()
        for setup in setups:
            config, uses = setup.training, (setup.validating, setup.tuning, setup.trained)
            shapes = [
                (s.train_ways, s.train_shots, s.train_queries, s.image_sizes)
                for s in config.stages()
            ]
            training = [config.settings.get("kernel"), shapes, uses, _keys(config, _OF_TRAININGS)]
            test = setup.split + _keys(setup.test, _OF_TESTS)
            groups.setdefault(repr(training), {}).setdefault(test, setup)
            devices.add(setup.test.device)
        return cls([list(group.values()) for group in groups.values()], devices, pretrained)


def check_needs(needs: Needs) -> None:
    """Raise if this node lacks a plugin or data. It also decodes the data, once for all jobs."""
    for first, *others in needs.groups:
        try:
            tests = [_checked(replace(s.test, **_UNTRAINED)) for s in (first, *others)]
            config = replace(first.training, **_UNTRAINED) if first.trained else first.training
            experiment = Experiment(
                _checked(replace(config, device="cpu")),
                pretrained=needs.pretrained,
                first_test=tests[0],
                validating=first.validating,
                tuning=first.tuning,
            )
            for test, setup in zip(tests, (first, *others), strict=True):
                experiment.check_test(test, setup.split)
        except SdktError:
            raise
        except Exception:  # A fault of one method, which should fail its own jobs and no others.
            continue


def check_node(needs: Needs, checkpoints: Checkpoints, marker: str) -> str | None:
    """Why this node of a cluster cannot run the study, if it cannot."""
    try:
        if not checkpoints.holds(marker):
            return f"it does not see {checkpoints.root}; give --storage a shared folder or a bucket"
        check_needs(needs)
    except SdktError as error:
        return str(error)
    return None


def _checked(config: RunConfig) -> RunConfig:
    """By this node's plugins. A preset's values are there, and a test's dataset may not know it."""
    return configure(config.to_dict(), preset=None)


def _keys(config: RunConfig, names: Iterable[str]) -> str:
    return repr([getattr(config, name) for name in names])
