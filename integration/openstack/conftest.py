from contextlib import ExitStack
from itertools import count
from statistics import median

import pytest

from stack.cloud import Cloud
from stack.compute import borrowed
from stack.partita import Partita


@pytest.fixture(scope="session")
def cloud():
    return Cloud()


@pytest.fixture
def compute(cloud, tmp_path):
    """The compute hosts, Placement and the catalog's `accelerator` endpoint, for this test alone."""
    with borrowed(cloud, tmp_path / "partita") as its:
        yield its


@pytest.fixture
def start_partita(tmp_path):
    """Starts a server on a free port, which the catalog does not name. It takes `Partita`'s arguments."""
    numbers = count()
    with ExitStack() as started:

        def start(*services, **options):
            return started.enter_context(Partita(tmp_path / f"partita-{next(numbers)}", *services, **options)).start()

        yield start


def pytest_terminal_summary(terminalreporter):
    times = {}
    for report in terminalreporter.getreports("passed"):
        for what, seconds in report.user_properties:
            times.setdefault(what, []).append(seconds)
    for what, its in times.items():
        terminalreporter.line(f"{what}: median {median(its):.2f} s, {min(its):.2f} to {max(its):.2f} s in {len(its)}")
