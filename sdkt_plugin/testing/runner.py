"""Running the checks on a method, and reporting them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

from sdkt_plugin import registry
from sdkt_plugin.api.method import Method
from sdkt_plugin.base.errors import SdktError, suggest
from sdkt_plugin.base.settings import validate
from sdkt_plugin.testing.checks import CHECKS, Failure, NotApplicable
from sdkt_plugin.testing.subject import Subject

CHECK_NAMES = tuple(CHECKS)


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
    for name in (*checks, *exemptions):
        if name not in CHECKS:
            raise SdktError(f"there is no check {name!r}; {suggest(name, CHECKS)}")
    subject = Subject(kind, settings)
    with torch.random.fork_rng(devices=[]):
        return [
            CheckResult(name, "exempt", exemptions[name])
            if name in exemptions
            else _run(name, subject)
            for name in checks
        ]


def assert_conforms(method: str | type[Method], /, *checks: str, **settings: Any) -> None:
    """Raise an `AssertionError` that lists the failures of these checks, or of all."""
    __tracebackhide__ = True
    results = check_method(method, checks or CHECK_NAMES, **settings)
    if failed := [f"{r.check}: {r.detail}" for r in results if r.status == "failed"]:
        raise AssertionError("\n".join(failed))


def _run(name: str, subject: Subject) -> CheckResult:
    try:
        CHECKS[name](subject)
    except NotApplicable as reason:
        return CheckResult(name, "exempt", str(reason))
    except Failure as failure:
        return CheckResult(name, "failed", str(failure))
    except Exception as error:  # A method under check may raise anything; the others still run.
        return CheckResult(name, "failed", f"it raised {type(error).__name__}: {error}")
    return CheckResult(name, "passed", CHECKS[name].__doc__ or "")
