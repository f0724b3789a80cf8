"""Real processes under load, and the check with which every fault ends. `PARTITA_SEEDS=200` runs more rounds."""

import itertools
import json
import os
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from partita.cli import main
from support import PARTITA, PATIENCE, TOKEN, Process, Server, environment

ROUNDS = max(2, int(os.environ.get("PARTITA_SEEDS", 20)) // 10)
# For what repeats a quicker test's path, or waits for the clock.
thorough = pytest.mark.skipif(ROUNDS == 2, reason="runs with PARTITA_SEEDS=30 or more")
FLEET = "nodes: [{name: n, devices: [{model: nvidia-a100-40gb, count: 24}]}]"
_CLIENTS, _HELD_BY_EACH = 4, 15


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return result


def server(folder, db=None, **settings):
    (folder / "server.yaml").write_text(json.dumps(settings))
    return Server(folder, "serve", "--settings", folder / "server.yaml", db=db)


def agent(folder, url, fleet=FLEET, state=None):
    (folder / "fleet.yaml").write_text(fleet)
    simulated = ("--simulate", folder / "fleet.yaml", "--node", "n", "--state", state or folder / "agent")
    return Process(folder, "agent", "--server", url, *simulated, PARTITA_TOKEN=TOKEN)


def http(url):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    return httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False, verify=False)


def send(url, method, path, body=None):
    with http(url) as client:
        return client.request(method, path, json=body)


def listed(url, what):
    reply = send(url, "GET", f"/v1/{what}?limit=1000")
    assert (reply.status_code, reply.json().get("next")) == (200, None), reply.text
    return reply.json()["items"]


def place(claim):
    return claim["id"], [(g["id"], g["node"], g["device_id"], g["start"], g["size"]) for g in claim["grants"]]


class Load:
    """Clients that claim and release through any of the servers, and remember all that they were told.

    A claim is looked for before it is released and at the end, so every acknowledgement is checked.
    """

    def __init__(self, *servers):
        self._urls = [one.url for one in servers]
        self._stop = threading.Event()
        self.held, self.released, self.acknowledged = {}, set(), []
        self.refused, self.unavailable = [], []

    def __enter__(self):
        self._pool = ThreadPoolExecutor(_CLIENTS)
        self._clients = [self._pool.submit(self._client, seed) for seed in range(_CLIENTS)]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        for client in self._clients:
            client.result()

    def until(self, condition):
        eventually(lambda: any(client.done() and client.result() for client in self._clients) or condition())

    def goes_on(self, claims=20, *, or_refused=False):
        """Waits for this many more to be acknowledged."""

        def count():
            return len(self.acknowledged) + or_refused * len(self.refused)

        goal = count() + claims
        self.until(lambda: count() >= goal)

    def _client(self, seed):
        chance, own, links = random.Random(seed), [], [http(url) for url in self._urls]

        def answer(method, path, body=None):
            """The reply, and whether an earlier try may have had its effect."""
            for tries in itertools.count():
                if self._stop.is_set():
                    raise InterruptedError
                try:
                    reply = chance.choice(links).request(method, path, json=body)
                    if reply.status_code != 503:
                        return reply, tries > 0
                    self.unavailable.append(reply.json()["message"])
                except (httpx.NetworkError, httpx.RemoteProtocolError):
                    pass
                self._stop.wait(0.03)
            raise AssertionError

        try:
            for number in itertools.count():
                name, profile = f"c{seed}-{number}", chance.choice(["1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb"])
                body = {"name": name, "nodes": ["n"], "requests": [{"profile": profile}]}
                reply, in_doubt = answer("POST", "/v1/claims", body)
                if reply.status_code == 409 and reply.json()["code"] == "no_capacity":
                    self.refused.append(name)
                    self._stop.wait(0.03)
                else:
                    assert reply.status_code == 201 or (in_doubt and reply.status_code == 200), reply.text
                    self.held[name] = place(reply.json())
                    self.acknowledged.append(name)
                    own.append(name)
                if len(own) > _HELD_BY_EACH:
                    name = own.pop(chance.randrange(len(own)))
                    reply, _ = answer("GET", f"/v1/claims/{name}")
                    assert reply.status_code == 200, f"an acknowledged claim is lost: {reply.text}"
                    assert place(reply.json()) == self.held.pop(name)
                    reply, in_doubt = answer("DELETE", f"/v1/claims/{name}")
                    assert reply.is_success or (in_doubt and reply.status_code == 404), reply.text
                    self.released.add(name)
        except InterruptedError:
            pass
        finally:
            for link in links:
                link.close()


def check(folder, *servers, held, released=(), prefix=()):
    """Every server has each acknowledged claim in its place, nothing overlaps, and the stored ledger is sound."""

    def settled():
        claims = listed(servers[0].url, "claims")
        return all(claim["state"] == "ready" for claim in claims if claim["node"] in (None, "n"))

    eventually(settled)
    assert held
    for one in servers:
        claims = {claim["name"]: claim for claim in listed(one.url, "claims")}
        assert {name: place(claims[name]) for name in held if name in claims} == held
        assert not claims.keys() & released
        grants = [grant for claim in claims.values() for grant in claim["grants"]]
        slots = [(g["node"], g["device_id"], (g["start"] or 0) + n) for g in grants for n in range(g["size"] or 1)]
        assert len(slots) == len(set(slots))
        assert not [h for device in listed(one.url, "devices") for h in device["holdings"] if h["state"] == "foreign"]
        assert "Traceback" not in one.log.read_text()
    verify = ["db", "verify", *ledger_of(servers[0])]
    assert (partita(folder, *verify, prefix=prefix).returncode if prefix else main(verify)) == 0


def ledger_of(one):
    return ["--db", one.db] if one.db else ["--data", str(one.log.parent / "data")]


def partita(folder, *arguments, prefix=(), **extra):
    command = [*prefix, *PARTITA, *map(str, arguments)]
    return subprocess.run(command, env=environment(folder, **extra), capture_output=True, text=True, timeout=60)
