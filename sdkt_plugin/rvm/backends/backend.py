"""What a back end owes."""

from abc import ABC, abstractmethod

from sdkt_plugin.rvm.fit import Fit
from sdkt_plugin.rvm.problem import Regressions, Settings


class Backend(ABC):
    """One way to climb the objective of `solve`."""

    def suits(self, problem: Regressions, settings: Settings) -> bool:
        """Whether `auto` should take this back end, if none before it in line does."""
        return True

    @abstractmethod
    def run(self, problem: Regressions, settings: Settings) -> Fit:
        """Fit every task. Input that is not finite gives NaN evidence, not an error.

        Raises:
            TooLargeError: to pass the problem on to a back end with more room.
        """
