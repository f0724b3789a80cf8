from contextlib import ExitStack
from itertools import count

import pytest

from cluster.control import ControlPlane
from cluster.node import Node
from cluster.partita import Partita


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
