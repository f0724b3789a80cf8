"""`serve`, `demo`, `agent` and `discover`, as processes."""

import json
import re
import shlex
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from partita.cli.simulation import MOST_NODES_OVER_HTTP
from partita.client import Client, PartitaError, Request
from support import TOKEN, Process, Server, gpu, run

FLEET = "nodes: [{name: n, devices: [{model: nvidia-a100-40gb, count: 2}]}]"


@pytest.fixture
def fleet(tmp_path):
    (tmp_path / "fleet.yaml").write_text(FLEET)
    return tmp_path / "fleet.yaml"


def one_line(result):
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    return line


def test_what_the_demo_suggests_works_with_no_set_up(tmp_path):
    with Process(tmp_path, "demo", "--port", 0, TMPDIR=str(tmp_path)) as demo:
        demo.said("Ctrl-C stops")
        suggested = re.findall(r"-m partita (.*?) +#", demo.log.read_text())
        results = [run(tmp_path, *shlex.split(command)) for command in suggested]
        assert suggested[0] == "claim 3g.20gb"
        assert [result.returncode for result in results] == [3 if "explain" in command else 0 for command in suggested]
        assert demo.stop(signal.SIGINT) == 0
        assert demo.log.read_text().endswith("Ctrl-C stops the demo.\n")
        assert [*tmp_path.glob("partita-demo-*"), *(tmp_path / "cache").rglob("*.json")] == []


def test_no_acknowledged_claim_is_lost_to_a_kill_under_load(tmp_path, fleet):
    fleet.write_text(
        f'nodes: [{{name: "n{{n}}", count: {MOST_NODES_OVER_HTTP + 1}, devices: [{{model: nvidia-a30}}]}}]'
    )
    acknowledged, enough = [], threading.Event()

    def keep_claiming(_):
        with server.client() as client, suppress(PartitaError):
            while True:
                acknowledged.append(client.claim("1g.6gb", wait=0))
                if len(acknowledged) > 100:
                    enough.set()

    with Server(tmp_path, "demo", "--fleet", fleet) as server:
        with ThreadPoolExecutor(8) as pool:
            pool.map(keep_claiming, range(8))
            had_enough = enough.wait(30)
            server.stop()
        assert had_enough
        with server.start().client() as client:
            for before in acknowledged:
                after = client.get(before.name, wait=30)
                assert (after.state, after.grants[0].id) == ("ready", before.grants[0].id)


def test_a_separate_agent_outlives_the_server_and_adopts_after_a_kill(tmp_path, fleet):
    with Server(tmp_path, "serve", token=None) as server:
        token_file = tmp_path / server.said(r"token is in (\S+)")[1]
        assert token_file.stat().st_mode & 0o077 == 0
        settings = tmp_path / "agent.yaml"
        settings.write_text(
            f"server: {server.url}\nnode: n\nstate: state\ntoken_file: {token_file.relative_to(tmp_path)}\n"
            "rules: [{match: {model: nvidia-a100-*}, attributes: {rack: r7}}]"
        )
        arguments = ("agent", "--settings", settings, "--simulate", fleet)
        with Process(tmp_path, *arguments) as agent, Client(server.url, token_file.read_text()) as client:
            agent.said("joined")
            assert "another agent is running" in one_line(run(tmp_path, *arguments))
            claim = client.claim(Request("4g.20gb", where={"rack": "r7"}))
            assert server.stop(signal.SIGTERM) == 0
            agent.said("cannot reach the server")
            server.start()
            assert client.release(client.claim("3g.20gb")) is None
            agent.stop()
            agent.start().said("joined")
            assert client.get(claim.name) == claim
            assert client.release(claim) is None
            assert agent.stop(signal.SIGTERM) == 0


def test_an_agent_on_a_bare_root_joins_with_no_devices(tmp_path):
    with Server(tmp_path, "serve") as server, server.client() as client:
        arguments = ("agent", "--server", server.url, "--node", "bare", "--root", tmp_path)
        for _ in range(2):
            with Process(tmp_path, *arguments, PARTITA_TOKEN=TOKEN) as agent:
                agent.said("joined")
        assert [(node.name, node.devices) for node in client.nodes()] == [("bare", 0)]


def test_after_a_declared_restore_a_node_must_report_first(tmp_path):
    with Server(tmp_path, "serve") as server, server.client() as client:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        httpx.put(f"{server.url}/v1/nodes/n", json={"devices": [gpu(0)]}, headers=headers, trust_env=False)
        assert client.explain("whole").fits
    with Server(tmp_path, "serve", "--restored") as server, server.client() as client:
        assert "has yet to report what it holds" in client.explain("whole").reasons[0]


def test_a_busy_port_is_one_line_and_leaves_no_files(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        line = one_line(run(tmp_path, "serve", "--port", port, "--data", tmp_path / "data"))
    assert f"127.0.0.1:{port}: Address already in use" in line
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("command", "text", "expected"),
    [
        ("serve", "port: 1\nsilent_after: 3", r"file.yaml:2: silent_after: unknown field.*'silent_after_seconds'"),
        ("serve", "data: a\ndb: sqlite:///b", r"file.yaml:2: db: give `data` or `db`"),
        (
            "agent",
            "rules:\n- match: {pci_id: '10de-20b0'}",
            r"file.yaml:2: rules\[0\].match.pci_id: .* such as 10de:20b0",
        ),
        ("agent", "rules:\n- match: {}\n  managed: true", r"file.yaml:2: rules\[0\].match: give `id`, `address`"),
        ("agent", "rules:\n- match: {model: a}\n  programming: fixd", r"file.yaml:3: .*Did you mean 'fixed'"),
    ],
)
def test_a_mistake_in_a_settings_file_names_its_line(tmp_path, command, text, expected):
    (tmp_path / "file.yaml").write_text(text)
    assert re.search(expected, one_line(run(tmp_path, command, "--settings", tmp_path / "file.yaml")))


def test_a_rule_that_does_not_fit_its_card_names_its_line(tmp_path, fleet):
    (tmp_path / "file.yaml").write_text("node: n\nrules:\n- match: {model: '*'}\n  layouts: [wohle]")
    line = one_line(run(tmp_path, "discover", "--settings", tmp_path / "file.yaml", "--simulate", fleet))
    assert re.search(r"file.yaml:4: rules\[0\].layouts\[0\]: .*Did you mean 'whole'", line)


def test_a_mistake_in_a_fleet_file_starts_nothing(tmp_path, fleet):
    fleet.write_text("nodes:\n- name: n\n  devices: [{model: nvidia-a10-40gb}]")
    line = one_line(run(tmp_path, "demo", "--fleet", fleet, "--data", tmp_path / "data", "--port", 0))
    assert re.search(r"fleet.yaml:3: nodes\[0\].devices\[0\].model: .*Did you mean 'nvidia-a100-40gb'", line)
    assert not (tmp_path / "data").exists()


def test_discover_lists_devices_and_their_models_and_changes_nothing(tmp_path, fleet):
    result = run(tmp_path, "discover", "--root", tmp_path, "--simulate", fleet, "--node", "n", "--json")
    found = json.loads(result.stdout)
    (model,) = found["models"]
    assert [(d["name"], d["kind"], d["model"], d["health"], d["attributes"]) for d in found["devices"]] == [
        (f"gpu-{n}", "gpu", model["digest"], "ok", model["attributes"]) for n in range(2)
    ]
    assert list(tmp_path.iterdir()) == [fleet]
