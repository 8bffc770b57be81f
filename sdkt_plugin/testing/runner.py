"""Running the checks on a method, a strategy or a dataset, and reporting them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from sdkt_plugin import registry
from sdkt_plugin.api.dataset import Dataset
from sdkt_plugin.api.method import Method
from sdkt_plugin.api.strategy import Strategy
from sdkt_plugin.base.errors import SdktError, suggest
from sdkt_plugin.base.settings import validate
from sdkt_plugin.config.resolve import configure
from sdkt_plugin.engine.assembly import build_dataset
from sdkt_plugin.testing.checks import CHECKS, Failure, NotApplicable
from sdkt_plugin.testing.dataset_checks import DATASET_CHECKS, DataSubject
from sdkt_plugin.testing.subject import Subject, host_of

CHECK_NAMES = tuple(CHECKS)

_OF_TRAINING = ("gradients", "loss-falls")


@dataclass(frozen=True)
class CheckResult:
    """One check's outcome. `detail` is what it showed, why it failed, or why it is exempt."""

    check: str
    status: Literal["passed", "failed", "exempt"]
    detail: str


def check_method(
    method: str | type[Method], checks: Sequence[str] = CHECK_NAMES, /, **settings: Any
) -> list[CheckResult]:
    """Check a registered method, or a class that is not registered yet."""
    kind = registry.methods.load(method) if isinstance(method, str) else method
    kernel = getattr(validate(kind.Settings, settings, kind.__name__), "kernel", None)
    if isinstance(kernel, str):
        registry.kernels.load(kernel)  # A misspelt setting is the user's mistake, not the method's.
    # A kernel method cannot do better than its strategy, so it has that one's exemptions too.
    exemptions = {**getattr(kind, "Strategy", Method).exemptions, **kind.exemptions}
    return _run_all(CHECKS, checks, exemptions, Subject(kind, settings))


def check_strategy(strategy: str | type[Strategy], /, **settings: Any) -> list[CheckResult]:
    """Check a strategy as a method's adapting is checked, on a cosine kernel."""
    kind = registry.strategies.load(strategy) if isinstance(strategy, str) else strategy
    checks = [name for name in CHECKS if name not in _OF_TRAINING]
    return _run_all(CHECKS, checks, kind.exemptions, Subject(host_of(kind(**settings)), {}))


def check_dataset(dataset: str | Path | Dataset, /, **values: Any) -> list[CheckResult]:
    """Check a dataset by name, a folder or an object. `values` are keys of a run, and settings."""
    config = configure(values, dataset=dataset)
    built = dataset if isinstance(dataset, Dataset) else build_dataset(config)
    subject, exemptions = DataSubject(built, config), built.exemptions
    loading, *others = DATASET_CHECKS
    first = _run_all(DATASET_CHECKS, [loading], exemptions, subject)
    if first[0].status == "failed":  # All others would fail for the same reason.
        return first
    return first + _run_all(DATASET_CHECKS, others, exemptions, subject)


def assert_conforms(method: str | type[Method], /, *checks: str, **settings: Any) -> None:
    """Raise an `AssertionError` that lists the failures of these checks, or of all."""
    __tracebackhide__ = True
    results = check_method(method, checks or CHECK_NAMES, **settings)
    if failed := [f"{r.check}: {r.detail}" for r in results if r.status == "failed"]:
        raise AssertionError("\n".join(failed))


def _run_all(
    known: Mapping[str, Any], names: Sequence[str], exemptions: Mapping[str, str], subject: Any
) -> list[CheckResult]:
    for name in (*names, *exemptions):
        if name not in known:
            raise SdktError(f"there is no check {name!r}; {suggest(name, known)}")
    with torch.random.fork_rng(devices=[]):
        return [
            CheckResult(name, "exempt", exemptions[name])
            if name in exemptions
            else _run(name, known[name], subject)
            for name in names
        ]


def _run(name: str, check: Callable[[Any], None], subject: Any) -> CheckResult:
    try:
        check(subject)
    except NotApplicable as reason:
        return CheckResult(name, "exempt", str(reason))
    except Failure as failure:
        return CheckResult(name, "failed", str(failure))
    except Exception as error:  # What is under check may raise anything; the others still run.
        return CheckResult(name, "failed", f"it raised {type(error).__name__}: {error}")
    return CheckResult(name, "passed", check.__doc__ or "")
