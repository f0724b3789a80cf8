from contextlib import ExitStack
from itertools import count

import pytest

from cluster.control import ControlPlane
from cluster.node import Node
from cluster.partita import Partita
from cluster.site import Site


@pytest.fixture
def started():
    with ExitStack() as its:
        yield its.enter_context


@pytest.fixture
def start_cluster(started, tmp_path):
    """Starts a control plane with the given feature gates. It takes the options of `ControlPlane.start`."""
    numbers = count()
    return lambda *gates, **options: started(ControlPlane(tmp_path / f"cluster-{next(numbers)}", *gates)).start(
        **options
    )


@pytest.fixture
def start_partita(started, tmp_path):
    """Starts a server. It takes a kubeconfig, and any of the server's settings."""
    numbers = count()
    return lambda kubeconfig, **its: started(Partita(tmp_path / f"partita-{next(numbers)}", kubeconfig, **its)).start()


@pytest.fixture
def start_node(started, tmp_path):
    """Starts the kubelet and containerd. It takes a control plane and the node's name."""
    return lambda cluster, name: started(Node(tmp_path / "node", cluster, name)).start()


@pytest.fixture
def start_site(started, tmp_path):
    """It takes the feature gates, a fleet file's text, the agents' options and the server's settings."""
    return lambda *arguments, **settings: started(Site()).start(tmp_path, *arguments, **settings)


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports("passed"):
        for what, value in report.user_properties:
            terminalreporter.line(f"{report.head_line}: {what}: {value}")
