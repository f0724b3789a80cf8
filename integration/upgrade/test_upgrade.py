"""Servers first and then agents, from an earlier release to this one, with real processes. `run.sh` runs it."""

import os
import random
import signal
import subprocess
from contextlib import ExitStack

from faults.rig import eventually, http, listed, partita, server

import stores
from fakes.bitstreams import gbs
from support import TOKEN, Process

SHELL = "a" * 32
FLEET = f"""
models: [{{name: card, kind: fpga, slots: 2, profiles: {{half: {{size: 1, starts: [0, 1], region: {SHELL}}}}}}}]
nodes:
  - {{name: gpus, devices: [{{model: nvidia-a100-40gb, count: 2}}]}}
  - {{name: fpgas, devices: [{{model: card}}]}}
  - {{name: quiet, devices: [{{model: nvidia-a30}}]}}
"""
IMAGES = {
    name: gbs(SHELL, digit * 32, {name: 2}, payload=random.Random(name).randbytes(5 * 2**20))
    for name, digit in (("crypto", "c"), ("video", "d"))
}
# Longer than an agent's longest pause between tries.
SILENT_AFTER = 8


def of_release(process, python):
    process.command[0] = python
    return process


def holds(new, old):
    """Whether it says all that the old reply said. A release may add fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_an_upgrade_loses_and_rebuilds_nothing(tmp_path):
    old_python, data = os.environ["OLD_PYTHON"], tmp_path / "data"
    ledger = data / "ledger.db"
    (tmp_path / "fleet.yaml").write_text(FLEET)
    one = server(tmp_path, f"sqlite:///{ledger}", silent_after_seconds=SILENT_AFTER)
    new_python = one.command[0]

    def agent(node, python):
        simulated = ("--simulate", tmp_path / "fleet.yaml", "--node", node, "--state", tmp_path / node)
        process = Process(tmp_path, "agent", "--server", one.url, *simulated, PARTITA_TOKEN=TOKEN)
        return stack.enter_context(of_release(process, python))

    def claim(name, node, **request):
        reply = client.post("/v1/claims?wait=30", json={"name": name, "nodes": [node], "requests": [request]})
        assert (reply.status_code, reply.json().get("state")) == (201, "ready"), reply.text

    def release(name):
        assert client.delete(f"/v1/claims/{name}?wait=30").status_code == 204

    def live():
        return {node["name"] for node in listed(one.url, "nodes") if node["live"] and node["reported"]}

    def everything():
        lists = {what: listed(one.url, what) for what in ("claims", "nodes", "devices", "bitstreams", "history")}
        return lists | {"status": {key: client.get("/v1/status").json()[key] for key in ("ledger", "epoch")}}

    def hardware():
        return {node: (tmp_path / node / "hardware.json").read_text() for node in ("gpus", "fpgas", "quiet")}

    def db(*arguments):
        done = partita(tmp_path, "db", *arguments)
        assert done.returncode == 0, done

    def restart(python):
        one.stop(signal.SIGTERM)
        of_release(one, python).start()

    with ExitStack() as stack:
        # The earlier release makes the ledger.
        stack.enter_context(of_release(one, old_python))
        client = stack.enter_context(http(one.url))
        agents = {node: agent(node, old_python) for node in ("gpus", "fpgas", "quiet")}
        eventually(lambda: live() == agents.keys())
        for name, image in IMAGES.items():
            assert client.post(f"/v1/bitstreams/{name}/file", content=image).status_code == 201
        claim("training", "gpus", profile="3g.20gb")
        claim("notebook", "gpus", profile="1g.5gb")
        claim("tunnel", "fpgas", function="crypto")
        claim("stranded", "quiet", profile="2g.12gb")
        agents.pop("quiet").stop()
        eventually(lambda: live() == agents.keys())
        before, built, schema = everything(), hardware(), stores.sql(ledger, "SELECT * FROM alembic_version")
        db("backup", tmp_path / "before.db", "--data", data)
        db("verify", "--data", data)
        assert stores.sql(ledger, "SELECT * FROM alembic_version") == schema

        # Today's server has all of it, and the old agents carry on.
        restart(new_python)
        after = everything()
        after["history"] = after["history"][: len(before["history"])]
        for what in before:
            assert holds(after[what], before[what]), (after[what], before[what])
        for name, image in IMAGES.items():
            assert client.get(f"/v1/bitstreams/{name}/file").content == image
        assert hardware() == built
        claim("serving", "gpus", profile="2g.10gb")
        claim("film", "fpgas", function="video")
        release("notebook")

        if postgres := stores.postgres_for(tmp_path):
            for source, target in ((one.db, postgres), (postgres, one.db)):
                one.stop(signal.SIGTERM)
                db("copy", "--db", source, "--to", target)
                one.command[one.command.index(source)] = target
                one.start()
                claim("passing", "gpus", profile="1g.5gb")
                release("passing")

        # Today's agents take over the journals. Each builds a claim, so it has read back all that was there.
        claims, built = listed(one.url, "claims"), hardware()
        for old in agents.values():
            assert old.process.poll() is None
            assert old.log.read_text().count("joined as") == 1
            old.stop()
        agents = {node: agent(node, new_python) for node in ("gpus", "fpgas", "quiet")}
        for new in agents.values():
            new.said("joined as")
        eventually(lambda: live() == agents.keys())
        assert hardware() == built
        for node, request in (("gpus", "1g.5gb"), ("quiet", "1g.6gb"), ("fpgas", None)):
            claim("last", node, **({"profile": request} if request else {"function": "crypto"}))
            release("last")
            assert [agents[node].log.read_text().count(f"INFO {what}") for what in ("built", "adopted")] == [1, 0]
        assert listed(one.url, "claims") == claims
        release("training")
        db("verify", "--data", data)
        for new in agents.values():
            new.stop()

        # The way back is the backup, which has kept its schema.
        one.stop(signal.SIGTERM)
        if stores.sql(ledger, "SELECT * FROM alembic_version") != schema:
            content, command = ledger.read_bytes(), of_release(one, old_python).command
            refused = subprocess.run(command, env=one.env, capture_output=True, text=True, timeout=60)
            assert (refused.returncode, "newer" in refused.stderr) == (1, True), refused
            assert ledger.read_bytes() == content
        one.command[one.command.index(one.db)] = f"sqlite:///{tmp_path}/before.db"
        restart(old_python)
        assert listed(one.url, "claims") == before["claims"]
