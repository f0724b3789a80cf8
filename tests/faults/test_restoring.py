"""What an operator sees after putting back an old backup, with a real server and a real agent."""

import json
import re

from faults.rig import agent, check, eventually, ledger_of, listed, place, send, server

from partita.cli import main
from partita.client import Client
from support import TOKEN

FLEET = "nodes: [{name: n, devices: [{model: nvidia-a30}]}]"


def test_an_agent_keeps_what_the_ledger_has_forgotten_and_says_so(tmp_path, monkeypatch, capsys):
    def partita(*words, code=0):
        capsys.readouterr()
        assert main(list(map(str, words))) == code
        return capsys.readouterr().out

    def claim(name, profile):
        return json.loads(partita("claim", profile, "--name", name, "--json"))

    with server(tmp_path) as one, agent(tmp_path, one.url, FLEET) as node:
        monkeypatch.setenv("PARTITA_SERVER", one.url)
        monkeypatch.setenv("PARTITA_TOKEN", TOKEN)
        ledger = ledger_of(one)
        eventually(lambda: listed(one.url, "devices"))
        kept, ended, _ = (claim(name, "1g.6gb") for name in ("kept", "ended", "displaced"))
        revoked = send(one.url, "POST", "/v1/tokens", {"role": "reader", "name": "revoked"}).json()["secret"]
        partita("db", "backup", tmp_path / "old.db", *ledger)
        assert revoked.encode() not in (tmp_path / "old.db").read_bytes()
        assert send(one.url, "DELETE", "/v1/tokens/revoked").status_code == 204
        partita("release", "displaced")
        forgotten = claim("forgotten", "2g.12gb")
        partita("release", "ended")
        one.stop()
        said = partita("db", "restore", tmp_path / "old.db", "--overwrite", *ledger)
        assert "Tokens revoked since the backup are valid again" in said
        one.start()
        states = {"displaced": "lost", "ended": "ready", "kept": "ready"}
        eventually(lambda: {each["name"]: each["state"] for each in listed(one.url, "claims")} == states)

        with Client(one.url, revoked) as reader:
            assert reader.status().epoch == 1
        (handle,) = [h["handle"] for h in listed(one.url, "devices")[0]["holdings"] if h["state"] == "foreign"]
        assert "foreign" in partita("devices")
        assert "1 foreign partition on 1 node" in partita("nodes")
        assert handle in partita("adopt")
        assert "restored from a backup" in partita("history")
        assert "foreign: [] -> [2g.12gb at slot 2]" in partita("history")
        partita("adopt", "n/gpu-0", handle, code=1)
        partita("release", "displaced")
        partita("claim", "1g.6gb", code=3)

        adopted = json.loads(partita("adopt", "n/gpu-0", handle, "--name", "found", "--json"))
        assert adopted["grants"][0]["attach"] == forgotten["grants"][0]["attach"]
        check(tmp_path, one, held={"kept": place(kept), "ended": place(ended), "found": place(adopted)})
        assert json.loads(partita("claims", "kept", "--json")) == kept
        log = node.log.read_text()
        assert [log.count(what) for what in ("INFO built", "INFO removed", "has forgotten", "epoch 1")] == [5, 2, 1, 1]
        assert re.search(f"WARNING .*has forgotten .*{handle}", log)
