"""Triton as `auto` uses it: tried out first, and set aside for good if it ever fails."""

import warnings
from textwrap import shorten

import torch

from sdkt_plugin.base.errors import SdktError, SdktWarning
from sdkt_plugin.rvm.backends.backend import Backend
from sdkt_plugin.rvm.backends.reference import ReferenceBackend
from sdkt_plugin.rvm.fit import Fit
from sdkt_plugin.rvm.problem import Regressions, Settings, TooLargeError

# With `_trial`, these lead to additions, re-estimates and a swap, none of them a close call.
_TRIAL_SETTINGS = Settings(
    noise=0.1, learn_noise=True, shared=True, price=0.0, budget=2, tol=0.1, max_iter=50, check=True
)
_AGREEMENT = 1e-6  # nats


class GuardedTriton(Backend):
    def __init__(self) -> None:
        self._sound: bool | None = None

    def suits(self, problem: Regressions, settings: Settings) -> bool:
        if self._sound is None:
            self._try_out(problem.targets.device)
        return bool(self._sound)

    def run(self, problem: Regressions, settings: Settings) -> Fit:
        # Each size of problem compiles anew, so a failure can also come after the trial.
        try:
            from sdkt_plugin.rvm.backends.triton.backend import TritonBackend

            return TritonBackend().run(problem, settings)
        except (TooLargeError, SdktError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            cause = str(error).strip().rpartition("\n")[2]  # A compiler's error quotes code first.
            self._give_up(f"failed with {type(error).__name__}: {shorten(cause, 200)}")
            raise TooLargeError from error

    def _try_out(self, device: torch.device) -> None:
        try:
            found = self.run(_trial(device), _TRIAL_SETTINGS)
        except TooLargeError:
            if self._sound is None:
                self._give_up("found no room for a small problem")
            return
        expected = ReferenceBackend().run(_trial("cpu"), _TRIAL_SETTINGS)
        gap = float((found.log_evidence.cpu() - expected.log_evidence).abs().max())
        if gap < _AGREEMENT and found.converged.all():
            self._sound = True
        else:
            self._give_up(f"disagrees with the CPU on a small problem, by {gap:.2g} nats")

    def _give_up(self, cause: str) -> None:
        self._sound = False
        warnings.warn(
            f"the solver's Triton kernel {cause}; the slower block search runs on the GPU in its "
            "place. The kernel needs Triton 3.3 or later and a C compiler. backend='triton' shows "
            "the whole error, and backend='blocks' avoids this warning",
            SdktWarning,
            stacklevel=2,
        )


def _trial(device: torch.device | str) -> Regressions:
    """Two outputs of columns 5 and 37, which different warps hold, and a decoy for both."""
    generator = torch.Generator().manual_seed(0)
    design = torch.randn(1, 30, 40, generator=generator, dtype=torch.float64, device="cpu")
    first, second = design[..., 5], design[..., 37]
    design[..., 20] = first + second + 0.6 * design[..., 20]
    targets = torch.stack([first + second, first + 2 * second], 2) + 0.3 * design[..., :2]
    return Regressions(design.to(device), targets.to(device), False, 30)
