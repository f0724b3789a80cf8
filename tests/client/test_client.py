import http.server
import socket
import threading
from pathlib import Path

import pytest

import partita.client
from partita.client import (
    Bounds,
    Client,
    Invalid,
    NameTaken,
    NoCapacity,
    NotFound,
    PartitaError,
    Request,
    Unauthorized,
    Unreachable,
)
from partita.client.connection import Connection, announced, find
from support import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    (folder / "fleet.yaml").write_text("nodes: [{name: n, devices: [{model: nvidia-a100-40gb, count: 600}]}]")
    with Server(folder, "demo", "--fleet", folder / "fleet.yaml") as server:
        yield server


def test_a_claim_from_start_to_end(server):
    with server.client(project="lab") as client:
        claim = client.claim(
            "4g.20gb", Request(where={"memory": Bounds(min="9Gi")}), nodes="n", same="device", labels={"a": "b"}
        )
        assert (claim.state, [grant.profile for grant in claim.grants]) == ("ready", ["4g.20gb", "1g.10gb"])
        assert list(client.claims(labels={"a": "b"})) == [client.get(claim.name, wait=1e300)] == [claim]
        assert client.release(claim, why="done") is None
        assert [event.what for event in client.history(claim=claim.name)] == ["reserved", "ready", "releasing", "gone"]


def test_lists_run_over_pages(server):
    with server.client() as client:
        assert [device.name for device in client.devices()] == [f"gpu-{n}" for n in range(600)]


def test_errors_are_classes(server):
    with server.client() as client:
        with pytest.raises(NoCapacity, match=r"Did you mean '3g\.20gb'"):
            client.claim("3g.20g")
        with pytest.raises(Invalid, match="count"):
            client.claim(Request("whole", count=0))
        for name in ("nobody", "", "..", "a/b", "a?b"):
            with pytest.raises(NotFound):
                client.release(name)
        claim = client.claim("whole", name="job")
        with pytest.raises(NameTaken):
            client.claim("1g.5gb", name="job")
        client.release(claim)
    with Client(server.url, "wrong") as client, pytest.raises(Unauthorized):
        client.status()


def test_a_closed_port_and_a_stranger_are_unreachable():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Unreachable, match="cannot reach the server"):
            Client(f"127.0.0.1:{closed.getsockname()[1]}", "token").status()
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as stranger:
        threading.Thread(target=stranger.handle_request).start()
        with pytest.raises(Unreachable, match="not as Partita does"):
            Client(f"127.0.0.1:{stranger.server_port}", "token").status()


@pytest.mark.parametrize(
    ("address", "token"), [("ftp://127.0.0.1", "t"), ("http://", "t"), ("127.0.0.1:99999", "t"), (None, "tö\nken")]
)
def test_a_bad_address_or_token_is_refused_before_any_request(address, token):
    with pytest.raises(PartitaError):
        Client(address, token)


def test_a_local_servers_token_goes_to_that_server_only_and_only_while_it_runs(tmp_path):
    local = Connection("http://127.0.0.1:1", "secret")
    with announced(local):
        assert find() == find("localhost:1") == local
        assert find("127.0.0.1:2").token is None
        (note,) = (tmp_path / "cache").rglob("*.json")
        content = note.read_bytes()
        assert note.stat().st_mode & 0o077 == 0
    note.write_bytes(content)  # as a killed server leaves it
    assert find().token is None


def test_the_docs_name_the_whole_public_surface():
    text = (Path(__file__).parents[2] / "docs/python-client.md").read_text()
    methods = [name for name in vars(Client) if not name.startswith("_")]
    assert [name for name in (*partita.client.__all__, *methods) if f"`{name}" not in text] == []
