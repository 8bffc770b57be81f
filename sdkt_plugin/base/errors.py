"""Errors and warnings that speak to the user."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class SdktError(ValueError):
    """A mistake that the user can mend. The message is one line with the cause and the fix."""


class DivergedError(SdktError):
    """Meta-training produced a loss or features that are not finite."""


class SdktWarning(UserWarning):
    """Something that the user should know, although the work goes on."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of an error message about an unknown name: its near misses, or else all choices."""
    choices = sorted(set(known))
    near = get_close_matches(name, choices, n=3)
    if near:
        return f"did you mean {' or '.join(map(repr, near))}?"
    return f"choose from {', '.join(choices)}" if choices else "there are none"


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where in a file the mistake is."""
    try:
        yield
    except SdktError as error:
        raise SdktError(f"{place}: {error}") from error
