"""Counting the fits that were cut short, wherever in a piece of work they are made."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from sdkt_plugin.rvm.fit import Fit


class Tally:
    """The fits of a block of code, one an output. Only reading it waits for the device."""

    def __init__(self) -> None:
        self._converged: list[Tensor] = []

    @property
    def fits(self) -> int:
        return sum(flags.numel() for flags in self._converged)

    @property
    def unconverged(self) -> int:
        flags = [each.flatten() for each in self._converged]
        return self.fits - int(torch.cat(flags).sum()) if flags else 0


_open: ContextVar[tuple[Tally, ...]] = ContextVar("tallies", default=())


@contextmanager
def tally() -> Iterator[Tally]:
    """Count every fit that the solver makes in this block."""
    opened = Tally()
    token = _open.set((*_open.get(), opened))
    try:
        yield opened
    finally:
        _open.reset(token)


def counted(fit: Fit) -> Fit:
    """Enter a fit in every open tally."""
    for each in _open.get():
        each._converged.append(fit.converged)
    return fit
