"""How an agent comes by its token, what that is good for, and the protocol's version."""

import asyncio
import contextlib

import pytest
from access.people import FLEET, outcome, revoke, send, token
from msgspec import json

from fakes.bitstreams import gbs
from partita.api import protocol
from partita.api.tokens import hashed
from partita.client import PartitaError, Unauthorized
from partita.client.connection import Connection
from partita.client.credentials import GivenToken, OwnToken
from partita.client.link import HttpLink
from partita.core.errors import Overloaded
from partita.core.messages import Report
from partita.core.model import Model
from support import TOKEN, Site, gpu, until

EMPTY = Report(())
JOIN = {"machine": "m", "boot": "b", "agent": "a", "run": 1, "session": "s"}


def linked(site, credentials):
    return contextlib.aclosing(Link(Connection(site.url, None), credentials))


class Link(HttpLink):
    aclose = HttpLink.close


def enrol(site, join, node, secret="secret"):
    return send(site, join, "POST", f"/v1/nodes/{node}/enrol", {"hash": hashed(secret)})


@pytest.mark.parametrize("crash", ["before", "after"])
async def test_a_crash_in_the_enrolment_strands_nobody(tmp_path, crash):
    async with Site(tmp_path) as site:
        join = await token(site, "join")
        first = OwnToken("new", tmp_path / "state", lambda: join)
        if crash == "after":
            assert (await enrol(site, join, "new", first.token)).status_code == 204
        async with linked(site, OwnToken("new", tmp_path / "state", lambda: join)) as link:
            await asyncio.gather(link.report("new", EMPTY), link.report("new", EMPTY))
        assert [(e["who"], e["what"]) for e in await site.history(node="new")] == [
            ("a-join", "enrolled"),
            ("agent of new", "node-added"),
        ]
        assert (tmp_path / "state/token").stat().st_mode & 0o777 == 0o600
        assert "no uses left" in (await enrol(site, join, "second")).text
        with pytest.raises(PartitaError, match="not a token of the node renamed"):
            OwnToken("renamed", tmp_path / "state", lambda: join)


async def test_a_join_token_takes_over_only_the_node_that_it_was_made_for(tmp_path):
    async with Site(tmp_path) as site:
        await site.report("reported")
        await token(site, "agent", node="revoked")
        await revoke(site, node="revoked")
        general = await token(site, "join", uses=5)
        for _ in range(2):
            assert (await enrol(site, general, "enrolled")).status_code == 204
        for node in ("reported", "revoked", "enrolled"):
            assert outcome(await enrol(site, general, node, "thief")) == (403, "forbidden")
            its = await token(site, "join", node, node=node, uses=2)
            assert (await enrol(site, its, node, "heir")).status_code == 204
            # As a late copy of an earlier request would.
            assert outcome(await enrol(site, its, node)) == (403, "forbidden")
        own = (await send(site, general, "GET", "/v1/token")).json()
        assert (own["uses"], own["expires"] - own["created"]) == (4, pytest.approx(86400))


async def test_a_revoked_agent_keeps_its_partitions_and_comes_back_with_a_new_token(tmp_path, caplog):
    async with Site(tmp_path, FLEET) as site:
        joins = [await token(site, "join", "first", node="n")]
        own = OwnToken("n", tmp_path / "state", lambda: joins[-1])
        async with linked(site, own) as link:
            await site.restart_agent("n", through=lambda _: link)
            claim, leaked = await site.claim("3g.20gb"), own.token
            made = site.made("n")
            await revoke(site, node="n")
            waiting = await site.claim("1g.5gb", wait=0)
            await until(lambda: "no uses left; the agent keeps trying" in caplog.text)
            assert site.made("n") == made

            joins.append(await token(site, "join", "second", node="n"))
            await site.once(waiting, state="ready")
            assert await site.get(f"/v1/claims/{claim['name']}") == claim
            assert (await send(site, leaked, "GET", "/v1/token")).status_code == 401
            await site.stop_agent("n")


@pytest.mark.parametrize("message", ["join", "report", "unchanged report", "poll"])
async def test_a_message_whose_token_is_revoked_before_its_body_comes_changes_nothing(tmp_path, message):
    async def late():
        await until(lambda: site.service.load.agents.taken)
        await revoke(site, node="n")
        yield json.encode(body)

    async with Site(tmp_path) as site:
        joined = (await site.http.post("/v1/nodes/n/join", json=JOIN)).json()
        sender = {"session": "s", "seen": {key: joined[key] for key in ("ledger", "epoch", "number")}}
        await site.report("n", gpu(0))
        await site.ledger.write("test", lambda fleet, _: fleet.set_hearers(fleet.nodes["n"], ()))
        method, path, body = {
            "join": ("POST", "/join", JOIN | {"run": 2}),
            "report": ("PUT", "", {"devices": []}),
            "unchanged report": ("PUT", "", {"devices": [gpu(0)]}),
            "poll": ("POST", "/poll", {"sender": sender}),
        }[message]
        before = await site.get("/v1/nodes/n")
        headers = {"Authorization": f"Bearer {await token(site, 'agent', node='n')}"}
        reply = await site.http.request(method, f"/v1/nodes/n{path}", content=late(), headers=headers)
        assert (reply.status_code, await site.get("/v1/nodes/n")) == (401, before)


@pytest.mark.parametrize(("method", "path", "body"), [("POST", "/join", JOIN), ("PUT", "", {"devices": []})])
async def test_a_message_that_waits_behind_its_tokens_revocation_changes_nothing(tmp_path, method, path, body):
    async with Site(tmp_path) as site:
        its, write = await token(site, "agent", node="n"), site.ledger.write

        async def revoked_first(who, command):
            site.ledger.write = write
            await revoke(site, node="n")
            return await write(who, command)

        site.ledger.write = revoked_first
        reply = await send(site, its, method, f"/v1/nodes/n{path}", body)
        assert (reply.status_code, (await site.get("/v1/nodes"))["items"]) == (401, [])


async def test_an_agent_that_a_restored_ledger_has_forgotten_enrols_again(tmp_path):
    async with Site(tmp_path) as site:
        join = await token(site, "join")
        await site.back_up()
        async with linked(site, OwnToken("new", tmp_path / "state", lambda: join)) as link:
            await link.report("new", EMPTY)
            await site.restore()
            assert (await site.get("/v1/tokens", role="agent"))["items"] == []
            await link.report("new", EMPTY)


async def test_a_given_token_is_final_only_if_it_never_worked_and_its_file_is_read_again(tmp_path):
    async with Site(tmp_path) as site:
        (file := tmp_path / "token").write_text("wrong")
        async with linked(site, GivenToken("wrong", file)) as link:
            with pytest.raises(Unauthorized):
                await link.report("n", EMPTY)
            file.write_text(f"\ufeff{await token(site, 'agent', node='n')}\r\n")
            await link.report("n", EMPTY)
            await revoke(site, node="n")
            with pytest.raises(PartitaError, match="revoked") as refusal:
                await link.report("n", EMPTY)
            assert not isinstance(refusal.value, Unauthorized)


async def test_an_agents_model_takes_no_name_from_another(tmp_path):
    async with Site(tmp_path) as site:
        agent, built_in = await token(site, "agent", node="n"), await site.get("/v1/models/nvidia-a30")
        body = {"name": "nvidia-a30", "kind": "nic", "reported": False}
        its = (await send(site, agent, "POST", "/v1/models", body)).json()
        for _ in range(2):
            assert await site.get("/v1/models/nvidia-a30") == built_in
            assert (await site.get(f"/v1/models/{its['digest']}"))["kind"] == "nic"
            await site.stop_server()
            await site.start_server()
        await site.http.post("/v1/models", json=body | {"kind": "clock"})
        assert (await site.get("/v1/models/nvidia-a30"))["kind"] == "clock"


async def test_an_agents_model_takes_its_name_once_an_admin_has_added_it(tmp_path):
    async def meant():
        return (await site.get("/v1/models/card"))["kind"]

    async with Site(tmp_path) as site:
        agent, its = await token(site, "agent", node="n"), {"name": "card", "kind": "nic"}
        digest = (await send(site, agent, "POST", "/v1/models", its)).json()["digest"]
        await site.report("n", gpu(0, model=digest))
        await site.http.post("/v1/models", json=its | {"kind": "clock"})
        site.sql("ALTER TABLE history RENAME TO elsewhere")
        assert ((await site.http.post("/v1/models", json=its)).status_code, await meant()) == (503, "clock")
        site.sql("ALTER TABLE elsewhere RENAME TO history")
        assert ((await site.http.post("/v1/models", json=its)).status_code, await meant()) == (200, "nic")
        await send(site, agent, "POST", "/v1/models", its)
        await site.claim("whole", wait=0)
        await site.stop_server()
        await site.start_server()
        assert await meant() == "nic"
        assert (await site.http.post("/v1/models", json=its | {"kind": "fpga"})).status_code == 201


async def test_a_model_that_is_named_like_a_digest_stands_in_for_no_other(tmp_path):
    real = Model("card", "gpu")
    fake = Model(real.digest, "nic")
    async with Site(tmp_path) as site:
        agent = await token(site, "agent", node="other")
        assert outcome(await send(site, agent, "POST", "/v1/models", json.encode(fake))) == (400, "invalid")
    # As an earlier release could have stored it.
    site.sql("INSERT INTO models (digest, body) VALUES (?, ?)", fake.digest, json.encode(fake).decode())
    async with Site(tmp_path) as site:
        assert (await site.get(f"/v1/models/{fake.digest}"))["name"] == real.digest
        assert (await site.http.get(f"/v1/models/{real.digest}")).status_code == 404
        reply = await site.http.put("/v1/nodes/n", json={"devices": [gpu(0, model=real.digest)]})
        assert (reply.status_code, reply.json()["unknown_models"]) == (400, [real.digest])


async def test_an_agent_downloads_only_what_its_node_was_granted(tmp_path):
    image = gbs("a" * 32, "c" * 32, {"zip": 1})
    async with Site(
        tmp_path, FLEET.replace("region: half}", f"region: {'a' * 32}}}").replace("n: half,", f"n: {'a' * 32},")
    ) as site:
        await site.http.post("/v1/bitstreams/zip/file", content=image)
        its, other = await token(site, "agent", node="n"), await token(site, "agent", node="other")
        assert (await send(site, its, "GET", "/v1/bitstreams/zip/file")).status_code == 404
        await site.claim({"function": "zip"})
        assert (await send(site, its, "GET", "/v1/bitstreams/zip/file")).content == image
        assert (await send(site, other, "GET", "/v1/bitstreams/zip/file")).status_code == 404


async def test_the_version_is_checked_before_the_body(tmp_path, monkeypatch):
    async with Site(tmp_path) as site:

        async def answer(version, body=b"from the future"):
            headers = {} if version is None else {protocol.HEADER: version}
            return await site.http.put("/v1/nodes/n", content=body, headers=headers)

        assert (await site.get("/v1/status"))["protocols"] == [1, 1]
        assert outcome(newer := await answer("2")) == (400, "unsupported_protocol")
        assert "Upgrade the server" in newer.text
        assert "Partita-Protocol: expected" in (await answer("one")).text
        assert [(await answer(version, b'{"devices": []}')).status_code for version in (None, "1")] == [200, 200]
        monkeypatch.setattr(protocol, "OLDEST", 2)
        monkeypatch.setattr(protocol, "NEWEST", 3)
        assert "Upgrade the agent" in (await answer(None)).text
        assert [(await answer(version, b'{"devices": []}')).status_code for version in "1234"] == [400, 200, 200, 400]


async def test_an_agent_that_is_too_new_disturbs_nothing_and_waits_for_the_upgrade(tmp_path, monkeypatch, caplog):
    async with Site(tmp_path, FLEET) as site:
        claim, made = await site.claim("3g.20gb"), site.made("n")
        await site.stop_agent("n")
        with monkeypatch.context() as patch:
            patch.setattr(protocol, "NEWEST", 2)
            agent, link = site.agent("n")
        site.agents["n"] = asyncio.create_task(agent.run()), link
        await until(lambda: "Upgrade the server; the agent keeps trying" in caplog.text)
        assert site.made("n") == made
        monkeypatch.setattr(protocol, "NEWEST", 2)
        assert await site.release(claim) == 204


async def test_the_link_waits_as_long_as_a_503_asks(tmp_path, monkeypatch):
    async def overloaded(*_):
        raise Overloaded("Too much.")

    async def note(seconds):
        pauses.append(seconds)

    pauses = []
    async with Site(tmp_path) as site, linked(site, GivenToken(TOKEN)) as link:
        monkeypatch.setattr(site.service.nodes, "report", overloaded)
        monkeypatch.setattr("partita.client.link.asyncio", type("Clock", (), {"sleep": note}))
        with pytest.raises(PartitaError, match="Too much"):
            await link.report("n", Report(()))
    assert len(pauses) == 1
    assert 1 <= pauses[0] <= 1.5
