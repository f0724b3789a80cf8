"""Two real servers on one PostgreSQL."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from access.people import send, token

import stores
from fakes.bitstreams import gbs
from partita.client.connection import Connection
from partita.client.link import HttpLink
from partita.ledger.store import store as store_module
from partita.ledger.store.opening import opened
from partita.ledger.store.store import Store
from support import TOKEN, Site, gpu, until

ONE = "nodes: [{name: n, devices: [{model: nvidia-a100-40gb}]}]"
VIEWS = ("status", "claims", "nodes", "devices", "models", "bitstreams", "availability", "history")


@asynccontextmanager
async def pair(tmp_path, db, fleet="nodes: []", **settings):
    """The agents talk to the first."""
    (tmp_path / "other").mkdir()
    async with Site(tmp_path, fleet, db=db, **settings) as a, Site(tmp_path / "other", db=db, **settings) as b:
        yield a, b


async def everything(site):
    return [await site.get(f"/v1/{path}") for path in VIEWS]


async def is_live(site, node="n"):
    return (await site.get(f"/v1/nodes/{node}"))["live"]


def deafen(monkeypatch):
    """No notices, so that a replica learns only by asking."""

    async def listen(database, heard):
        pass

    monkeypatch.setattr("partita.ledger.store.postgres.Postgres.listen", listen)


async def test_a_claim_through_one_wakes_the_agent_on_the_other_by_a_notice(tmp_path, postgres, monkeypatch):
    # Without the clock's own reads, which would also find the claim in the end.
    monkeypatch.setattr("partita.server.upkeep._keep_time", lambda *_: asyncio.Event().wait())
    async with pair(tmp_path, postgres, ONE, silent_after_seconds=1000) as (a, b):
        claim = await b.claim("3g.20gb", wait=10)
        assert (claim["state"], len(a.made("n"))) == ("ready", 1)
        assert (await b.release(claim, wait=10), a.made("n")) == (204, [])


async def test_each_reads_at_once_what_the_other_has_acknowledged(tmp_path, postgres, monkeypatch):
    deafen(monkeypatch)
    async with pair(tmp_path, postgres) as (a, b):
        for i, (writer, reader) in enumerate([(a, b), (b, a)] * 4):
            await writer.report("n", gpu(0, attributes={"i": i}), *map(gpu, range(1, 1 + i % 3)))
            assert await everything(reader) == await everything(writer)
            claim = await writer.claim("1g.5gb", wait=0) if i < 7 else None
            assert claim is None or await reader.get(f"/v1/claims/{claim['name']}") == claim


async def test_a_report_that_a_lagging_replica_has_seen_before_is_still_news(tmp_path, postgres, monkeypatch):
    deafen(monkeypatch)
    async with pair(tmp_path, postgres) as (a, b):
        await a.report("n", gpu(0))
        await b.report("n", gpu(0, health="failed"))
        await a.report("n", gpu(0))
        assert (await b.free())["whole"] == 1


async def test_of_claims_that_race_through_both_exactly_those_that_fit_win(tmp_path, postgres):
    async with pair(tmp_path, postgres) as (a, b):
        await a.report("n", *map(gpu, range(10)))
        replies = await asyncio.gather(*(site.ask("1g.5gb", wait=0) for site in (a, b) * 50))
        grants = [reply.json()["grants"][0] for reply in replies if reply.status_code == 201]
        assert len({(grant["device"], grant["start"]) for grant in grants}) == len(grants) == 70
        assert {reply.status_code for reply in replies} == {201, 409}
        assert await everything(a) == await everything(b)


async def test_an_agent_may_poll_one_and_report_to_the_other(tmp_path, postgres):
    async with pair(tmp_path, postgres, ONE) as (a, b):
        other, reports = HttpLink(Connection(b.url, TOKEN)), []

        def split(link):
            link.report = lambda node, message: reports.append(message) or other.report(node, message)
            return link

        await a.restart_agent("n", through=split)
        for _ in range(3):
            assert await a.release(await a.claim("3g.20gb")) == 204
        # The first, and one or two for each build and removal.
        assert len(reports) <= 13
        await a.stop_agent("n")
        await other.close()


async def test_the_change_log_is_bounded_and_a_replica_beyond_it_reads_everything(tmp_path, postgres, monkeypatch):
    deafen(monkeypatch)
    monkeypatch.setattr("partita.server.upkeep._keep_time", lambda *_: asyncio.Event().wait())
    monkeypatch.setattr(store_module, "LOG_LENGTH", 10)
    async with pair(tmp_path, postgres) as (a, b):
        await a.report("n", *map(gpu, range(4)))
        await b.free()
        before = b.ledger.peek()
        await a.claim("1g.5gb", wait=0)
        await b.free()
        assert b.ledger.peek() is before
        for _ in range(20):
            await a.claim("1g.5gb", wait=0)
        assert a.sql("SELECT count(*) FROM commits") <= [(6,)]
        assert await everything(b) == await everything(a)
        assert b.ledger.peek() is not before


async def test_a_failed_commit_is_undone_without_reading_everything(tmp_path, monkeypatch):
    async with Site(tmp_path) as site:
        await site.report("n", gpu(0), gpu(1))
        await site.claim("3g.20gb", wait=0, name="kept")
        before, fleet = await everything(site), site.ledger.peek()
        site.sql("ALTER TABLE history RENAME TO elsewhere")
        for method, path, body in (
            ("POST", "models", {"name": "nvidia-a100-40gb", "kind": "gpu"}),
            ("POST", "bitstreams", {"name": "b", "region": "r", "functions": {"f": 1}}),
            ("PUT", "nodes/new", {"devices": [gpu(0)]}),
            ("PUT", "nodes/n", {"devices": [gpu(1, health="failed"), gpu(2)]}),
            ("POST", "claims", {"requests": [{"profile": "whole"}]}),
            ("DELETE", "claims/kept", None),
        ):
            assert (await site.http.request(method, f"/v1/{path}", json=body)).status_code == 503
        site.sql("ALTER TABLE elsewhere RENAME TO history")
        assert await everything(site) == before
        assert site.ledger.peek() is fleet
        await site.report("n", gpu(1, health="failed"), gpu(2))
        assert (await site.free())["whole"] == 1


async def test_an_agents_model_that_an_admin_adds_takes_its_name_on_both(tmp_path, postgres):
    async with pair(tmp_path, postgres) as (a, b):
        its = {"name": "nvidia-a30", "kind": "nic"}
        await send(a, await token(a, "agent", node="n"), "POST", "/v1/models", its)
        assert (await b.get("/v1/models/nvidia-a30"))["kind"] == "gpu"
        await a.http.post("/v1/models", json=its)
        assert (await b.get("/v1/models/nvidia-a30"))["kind"] == "nic"


async def test_only_a_valid_token_is_told_why_the_database_cannot_be_reached(tmp_path, postgres):
    async with Site(tmp_path, db=postgres) as site:
        name = stores.name_of(postgres)
        stores.sql(stores.CLUSTER, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        stores.sql(
            stores.CLUSTER, "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = ?", name
        )
        assert name in (await site.http.get("/v1/status")).text
        for path in ("/v1/status", "/readyz"):
            reply = await send(site, "unknown", "GET", path)
            assert (reply.status_code, reply.json()["message"]) == (503, "The server cannot read its ledger.")


async def test_a_node_is_live_while_any_replica_hears_it(tmp_path, postgres):
    async with pair(tmp_path, postgres, silent_after_seconds=0.5) as (a, b):
        await a.report("n", gpu(0))
        revision = (await a.get("/v1/status"))["revision"]

        async def only_b_hears():
            await b.report("n", gpu(0))
            assert await is_live(a)
            return a.ledger.peek().nodes["n"].record.hearers == (b.ledger.replica,)

        async def is_silent():
            return not await is_live(a)

        await until(only_b_hears)
        await until(is_silent)
        assert (await a.get("/v1/status"))["revision"] == revision


async def test_the_nodes_of_a_replica_that_has_gone_get_time_to_move_and_then_fall_silent(tmp_path, postgres):
    async with pair(tmp_path, postgres, silent_after_seconds=1) as (a, b):
        for node in ("moves", "dies"):
            await a.report(node, gpu(0))
        gone = a.ledger.replica
        await a.stop_server()
        assert await is_live(b, "dies")

        async def is_cleared():
            assert await is_live(b, "moves")
            await b.report("moves", gpu(0))
            return gone not in b.ledger.peek().replicas

        await until(is_cleared)
        assert not await is_live(b, "dies")


async def test_a_replica_stops_serving_once_a_newer_one_has_changed_the_schema(tmp_path, postgres):
    async with Site(tmp_path, db=postgres) as site:
        await site.report("n", gpu(0))
        site.sql("UPDATE alembic_version SET version_num = '9999'")
        for reply in (await site.ask("whole", wait=0), await site.http.get("/v1/claims")):
            assert (reply.status_code, "schema 9999" in reply.text) == (503, True)
        assert site.sql("SELECT count(*) FROM claims") == [(0,)]
        assert [(await site.http.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]


async def test_replicas_that_start_together_on_an_empty_database_make_one_ledger(postgres):
    def start():
        with opened(postgres) as database:
            store = Store(database)
            fleet, _ = store.load()
            store.close()
            return fleet.ledger_id

    assert len(set(await asyncio.gather(*(asyncio.to_thread(start) for _ in range(3))))) == 1


async def test_commits_wait_for_the_disk_even_where_the_database_would_not(tmp_path, postgres):
    stores.sql(postgres, f"ALTER DATABASE {stores.name_of(postgres)} SET synchronous_commit = off")
    async with Site(tmp_path, db=postgres) as site:
        shown = await site.ledger.aside(lambda _, store: store._run("SHOW synchronous_commit").fetchall())
        assert (site.sql("SHOW synchronous_commit"), shown) == ([("off",)], [("on",)])


async def test_a_change_through_one_does_not_sweep_away_an_upload_through_the_other(tmp_path, postgres):
    async with pair(tmp_path, postgres) as (a, b):
        aside, content = a.ledger.aside, gbs(payload=bytes(5 * 2**20))

        async def then_sweep(work):
            await aside(work)
            assert (await b.http.delete("/v1/bitstreams/none")).status_code == 404

        a.ledger.aside = then_sweep
        assert (await a.http.post("/v1/bitstreams/big/file", content=content)).status_code == 201
        assert (await b.http.get("/v1/bitstreams/big/file")).content == content


@pytest.mark.parametrize("text", ["\0", "\\u0000 \\ ' % %s ? \N{ROCKET}"])
async def test_any_text_is_stored(tmp_path, text):
    async with Site(tmp_path) as site:
        await site.report("n", gpu(0, attributes={"note": text}))
        claim = await site.claim("whole", wait=0, labels={"note": text})
        await site.http.delete(f"/v1/claims/{claim['name']}", params={"why": text})
        await site.stop_server()
        await site.start_server()
        assert (await site.get(f"/v1/claims/{claim['name']}"))["labels"] == {"note": text}
        assert (await site.history())[-1]["why"] == text.replace("\0", "\N{REPLACEMENT CHARACTER}")
