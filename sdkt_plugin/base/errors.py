"""Errors and warnings that speak to the user."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

_EXAMPLES = 4


class SdktError(ValueError):
    """A mistake that the user can mend. The message is one line with the cause and the fix."""


class DivergedError(SdktError):
    """Meta-training produced a loss or features that are not finite."""


class SdktWarning(UserWarning):
    """Something that the user should know, although the work goes on."""


def warn(message: str) -> None:
    warnings.warn(message, SdktWarning, stacklevel=3)


def some(names: Sequence[object], most: int = _EXAMPLES) -> str:
    """A few examples, and a count of the rest."""
    shown = ", ".join(f"{name!s:.300}" for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of an error message about an unknown name: its near misses, or else all choices."""
    choices = sorted(set(known))
    near = get_close_matches(name, choices, n=3)
    if near:
        return f"did you mean {' or '.join(map(repr, near))}?"
    return f"choose from {some(choices, 60)}" if choices else "there are none"


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where in a file the mistake is."""
    try:
        yield
    except SdktError as error:
        raise SdktError(f"{place}: {error}") from error
