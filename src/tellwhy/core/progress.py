"""Progress and warnings, on stderr, from the main process alone."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

from tellwhy.core import processes

_console = Console(stderr=True, soft_wrap=True)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECONDS_BETWEEN_LOG_LINES = 30


def plain(value: object, style: str = "") -> Text:
    """A user's text, made inert: markup is not parsed and terminal escapes are spelled out."""
    return Text(_CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(value)), style=style)


def note(message: str, style: str = "dim") -> None:
    if processes.is_main():
        _console.print(plain(message, style))


def warn(message: str) -> None:
    note(f"Warning: {message}", "yellow")


@contextmanager
def bar(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yields a function that advances a bar. A log file gets a line now and then instead."""
    if processes.is_main() and (_console.is_terminal or _console.is_jupyter):
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(
            *columns, console=_console, transient=True, redirect_stdout=False
        ) as progress:
            task = progress.add_task(description, total=total)
            yield lambda amount: progress.advance(task, amount)
        return
    done, logged_at = 0.0, time.monotonic()

    def advance(amount: float) -> None:
        nonlocal done, logged_at
        done += amount
        if time.monotonic() - logged_at > _SECONDS_BETWEEN_LOG_LINES:
            logged_at = time.monotonic()
            note(f"{description}: {done:,.0f}" + (f" of {total:,.0f}" if total else ""))

    yield advance


def track[Item](items: Iterable[Item], description: str) -> Iterator[Item]:
    with bar(description, len(items) if isinstance(items, Sized) else None) as advance:
        for item in items:
            yield item
            advance(1)
