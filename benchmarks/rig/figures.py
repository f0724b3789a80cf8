"""Tables, targets, and running a benchmark."""

import gc
import os
import resource
import signal
import sys
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser
from collections.abc import Coroutine, Iterable
from typing import Any

import uvloop

_missed: list[str] = []


class Wrong(Exception):
    """A result is wrong, so no figure of the run counts."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Wrong(otherwise)


def parser(description: str | None, **defaults: float) -> ArgumentParser:
    """With a flag for each size."""
    result = ArgumentParser(description=description, formatter_class=ArgumentDefaultsHelpFormatter)
    for name, default in defaults.items():
        result.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default, help=" ")
    return result


def figure(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def heading(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|", flush=True)


def row(*values: object) -> None:
    print(f"| {' | '.join(map(figure, values))} |", flush=True)


def percentiles(seconds: Iterable[float]) -> tuple[float, float]:
    """The median and the 99th, in milliseconds."""
    ordered = sorted(seconds)
    return 1000 * ordered[len(ordered) // 2], 1000 * ordered[len(ordered) * 99 // 100]


def at_most(limit: float, value: float, what: str) -> float:
    """Returns the value. A miss fails the run at its end."""
    if value > limit:
        _missed.append(f"{what} is {figure(value)}, and must be at most {figure(limit)}")
    return value


def at_least(limit: float, value: float, what: str) -> float:
    if value < limit:
        _missed.append(f"{what} is {figure(value)}, and must be at least {figure(limit)}")
    return value


def run(main: Coroutine[Any, Any, None]) -> None:
    # So that what it started is stopped.
    signal.signal(signal.SIGTERM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # A pause here would count as the server's latency.
    gc.disable()
    uvloop.run(main)
    if _missed:
        sys.exit("\n" + "\n".join(f"Missed: {line}." for line in _missed))
