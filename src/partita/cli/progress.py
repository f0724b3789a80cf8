"""How far a long job has come, on stderr: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")


def track(items: Collection[T], what: str, /, *, log_every: float = 10) -> Iterator[T]:
    console = Console(stderr=True)
    if console.is_interactive:
        yield from progress.track(items, what.capitalize(), console=console, transient=True)
        return
    due = time.monotonic() + log_every
    for done, item in enumerate(items):
        if time.monotonic() >= due:
            print(f"{done:,} of {len(items):,} {what} ({done / len(items):.0%})", file=sys.stderr)
            due = time.monotonic() + log_every
        yield item
