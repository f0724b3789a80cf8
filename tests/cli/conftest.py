import json
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest

from partita.cli import main
from support import Server

FLEET = Path(__file__).parents[2] / "examples/fleet.yaml"


class Output(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("demo"), "demo", "--fleet", FLEET) as demo:
        yield demo


@pytest.fixture
def partita(server, monkeypatch, capsys):
    """Runs a command as in a second terminal, with no set-up, and checks its exit code."""
    monkeypatch.setenv("XDG_CACHE_HOME", server.env["XDG_CACHE_HOME"])

    def run(command, expected=0):
        code, output = main(shlex.split(command)), Output(*capsys.readouterr())
        assert code == expected, output
        return output

    yield run
    with server.client() as client:
        for claim in list(client.claims(all_projects=True)):
            assert client.release(claim) is None
