"""Partita from this checkout, as real processes: a server, and an agent for each node of a fleet file."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress

import httpx

from partita.formats.fleets import load_fleet
from stack.api import Api
from stack.configuration import PARTITA_TOKEN, partita_conf
from stack.waiting import PATIENCE, until

POOL = "nova"
_PARTITA = [sys.executable, "-m", "partita"]


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Partita:
    """`services` are those of `placement`, `nova` and `glance` that it uses.

    `server` has any of the server's settings, and `settings` are those under `openstack:`.
    """

    def __init__(self, folder, *services, port=None, db=None, server=(), **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.config = folder, folder / "openstack.conf"
        port = port or _free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.endpoint = f"{self.url}/accelerator/v2"
        self.native = Api(self.url, {"Authorization": f"Bearer {PARTITA_TOKEN}"})
        self.processes = {}
        self.config.write_text(partita_conf(*services))
        store = {"db": db} if db else {"data": str(folder / "data")}
        (folder / "server.yaml").write_text(json.dumps({"port": port, **store, **dict(server), "openstack": settings}))
        self._environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("PARTITA_", "OS_"))},
            **{f"XDG_{name}_HOME": str(folder / name.lower()) for name in ("CACHE", "DATA", "CONFIG")},
            **dict.fromkeys(("PARTITA_ADMIN_TOKEN", "PARTITA_TOKEN"), PARTITA_TOKEN),
            "PARTITA_SERVER": self.url,
            # Or each of these many processes compiles all that it imports.
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)

    def start(self):
        """The server, on the ledger that it had."""
        self._spawn("server", "serve", "--settings", "server.yaml", "--openstack-config", self.config)
        self._wait("server", lambda: self.native.get("/healthz").is_success)
        return self

    def kill(self, name="server"):
        """The server, or a node's agent."""
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def add_pool(self, **fields):
        """Every new device joins it."""
        self.native.call("POST", "/v1/pools", {"name": POOL, "consumer": "openstack", "rules": [{}], **fields})

    def add_fleet(self, text, *agent_options):
        """Registers a fleet file's bitstreams, and waits until all its nodes have reported."""
        (self.folder / "fleet.yaml").write_text(text)
        fleet = load_fleet(self.folder / "fleet.yaml")
        for one in fleet.bitstreams.values():
            self.native.call(
                "POST", "/v1/bitstreams", {"name": one.name, "region": one.region, "functions": one.functions}
            )
        for node in fleet.nodes:
            self.start_agent(node, *agent_options)
        for node in fleet.nodes:
            self._wait(node, lambda node=node: self.native.get(f"/v1/nodes/{node}").json().get("reported"))

    def start_agent(self, node, *options):
        """Its simulated hardware outlives it."""
        self._spawn(node, "agent", "--simulate", "fleet.yaml", "--node", node, "--state", self.folder / node, *options)

    def run(self, *arguments, check=True):
        """A `partita` command, as the admin."""
        command = [*_PARTITA, *map(str, arguments)]
        options = {"env": self._environment, "cwd": self.folder, "timeout": PATIENCE}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def listed(self, what, **params):
        return self.native.call("GET", f"/v1/{what}", limit=1000, **params)["items"]

    def claims(self):
        """Of all projects."""
        return self.listed("claims", project="*")

    def hardware(self):
        """Each partition on the simulated cards, with its node and its device's id."""
        return [
            {"node": file.parent.name, "device": device, "loaded": card["loaded"], **made}
            for file in self.folder.glob("*/hardware.json")
            for device, models in json.loads(file.read_text())["cards"].items()
            for card in models.values()
            for made in card["made"].values()
        ]

    def log(self, name="server"):
        return (self.folder / f"{name}.log").read_text()

    def _spawn(self, name, *arguments):
        # It ends with this thread, however that ends.
        command = ["setpriv", "--pdeathsig", "KILL", *_PARTITA, *map(str, arguments)]
        with (self.folder / f"{name}.log").open("a") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.processes[name] = subprocess.Popen(command, env=self._environment, cwd=self.folder, **options)

    def _wait(self, name, condition):
        def is_ready():
            assert self.processes[name].poll() is None, f"{name} has ended:\n{self.log(name)}"
            with suppress(httpx.TransportError):
                return condition()

        until(is_ready, f"Partita's {name}")
