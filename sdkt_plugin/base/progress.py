"""Progress bars and notices. Both go to standard error, which leaves standard output to results."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    MofNCompleteColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

T = TypeVar("T")

_SECONDS_BETWEEN_LOG_LINES = 30
_COUNTS = {"items": MofNCompleteColumn, "bytes": DownloadColumn, "percent": TaskProgressColumn}
_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def notice(message: str) -> None:
    """Tell the user something, as plain text."""
    _console.print(message)


@contextmanager
def progress_bar(
    description: str, total: int | None, *, done: int = 0, unit: str = "items"
) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar. A log file gets an occasional line instead.

    Args:
        unit: `items`, `bytes`, or `percent` where the count itself would mean nothing.
    """
    if _console.is_terminal:
        count = _COUNTS[unit]()
        label = TextColumn("{task.description}", markup=False)
        columns = (label, BarColumn(), count, TimeRemainingColumn())
        with Progress(*columns, console=_console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(description, total=total, completed=done)
            yield lambda amount: bar.advance(task, amount)
        return

    started = last_line = time.monotonic()
    done_before = done

    def advance(amount: int) -> None:
        nonlocal done, last_line
        done += amount
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            if not total or done == done_before:
                return notice(f"{description}: {done}/{total or '?'}")
            count = f"{done / total:.0%}" if unit == "percent" else f"{done}/{total}"
            left = (last_line - started) * (total - done) / (done - done_before)
            notice(f"{description}: {count}, {timedelta(seconds=round(left))} left")

    yield advance


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Iterate under a progress bar."""
    if total is None and hasattr(items, "__len__"):
        total = len(items)  # type: ignore[arg-type]
    with progress_bar(description, total) as advance:
        for item in items:
            yield item
            advance(1)
