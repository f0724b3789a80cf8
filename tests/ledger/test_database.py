import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from ledger.ledgers import to_first_schema
from msgspec import json

import stores
from fakes.bitstreams import gbs
from partita.core.model import Model, Profile
from partita.core.sessions import new_epoch
from partita.ledger.store import tables
from partita.ledger.store.database import StoreError
from partita.ledger.store.opening import database_at, opened
from support import Site, gpu


def test_the_migrations_give_the_schema_that_the_code_uses(tmp_path):
    where = stores.postgres_for(tmp_path) or tmp_path / "ledger.db"
    with opened(where) as database, database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


async def test_a_ledger_with_the_first_schema_opens_whole_and_takes_files(tmp_path):
    fleet = "nodes: [{name: n, devices: [{model: nvidia-a30}]}]"
    async with Site(tmp_path, fleet, db=tmp_path / "ledger.db") as site:
        await site.report("quiet", gpu(0))
        claim, history = await site.claim("1g.6gb"), await site.history()
    to_first_schema(site.database)
    async with Site(tmp_path, db=site.database) as site:
        assert {one["name"]: one["live"] for one in (await site.get("/v1/nodes"))["items"]} == {
            "n": True,
            "quiet": False,
        }
        assert (await site.get(f"/v1/claims/{claim['name']}"), await site.history()) == (claim, history)
        assert (await site.http.post("/v1/bitstreams/a/file", content=gbs())).status_code == 201


async def test_an_older_ledgers_claims_are_of_its_epoch_unless_they_are_from_before_a_restore(tmp_path):
    async with Site(tmp_path, db=tmp_path / "ledger.db") as site:
        for name in ("before", "after"):
            await site.ledger.write("test", lambda fleet, context: new_epoch(fleet, context, "restored"))
            await site.report("n", gpu(0))
            await site.claim("1g.5gb", wait=0, name=name)
    site.sql("UPDATE claims SET body = json_remove(body, '$.epoch')")
    to_first_schema(site.database)
    async with Site(tmp_path, db=site.database) as site:
        fleet = await site.ledger.read()
        in_use = {claim.name: claim.may_be_in_use(fleet.epoch) for claim in fleet.claims.values()}
        assert in_use == {"before": True, "after": False}


async def test_limits_on_what_comes_in_do_not_apply_to_what_is_stored(tmp_path):
    attach = {"type": "x", "list": ["a"] * 1025}
    large = Model("large", "gpu", slots=256, profiles={f"p{i}": Profile(starts=(*range(256),)) for i in range(9)})
    async with Site(tmp_path) as site:
        await site.report("n", gpu(0))
        await site.claim("whole", wait=0, name="job")
        status = {"grant": "g", "status": "ready", "attach": attach}
        assert (await site.http.put("/v1/nodes/n", json={"devices": [], "grants": [status]})).status_code == 400
        assert (await site.http.post("/v1/models", content=json.encode(large))).status_code == 400
    claim = json.decode(site.sql("SELECT body FROM claims")[0][0])
    claim["state"] = "ready"
    claim["grants"][0] |= {"attach": attach, "confirmed": True}
    site.sql("UPDATE claims SET body = ?", json.encode(claim).decode())
    site.sql("INSERT INTO models (digest, body) VALUES (?, ?)", large.digest, json.encode(large).decode())
    async with Site(tmp_path) as site:
        assert (await site.get("/v1/claims/job"))["grants"][0]["attach"] == attach
        assert (await site.http.post("/v1/models", content=json.encode(large))).status_code == 200


def test_commits_reach_the_disk(tmp_path):
    with opened(tmp_path / "ledger.db") as database, database.engine.connect() as connection:
        settings = [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "synchronous")]
        assert settings == ["wal", 2]


def test_a_second_server_is_refused_by_any_path(tmp_path):
    (tmp_path / "alias.db").symlink_to(tmp_path / "ledger.db")
    with (
        opened(tmp_path / "ledger.db"),
        pytest.raises(StoreError, match="another server"),
        opened(tmp_path / "alias.db"),
    ):
        pass


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("CREATE TABLE alembic_version (version_num TEXT); INSERT INTO alembic_version VALUES ('9999')", "newer"),
        ("CREATE TABLE recipes (name TEXT)", "some other program"),
        (None, "not a database"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_untouched(tmp_path, script, words):
    path = tmp_path / "ledger.db"
    if script:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
    else:
        path.write_text("Dear diary, " * 100)
    content = path.read_bytes()
    with pytest.raises(StoreError, match=words), opened(path):
        pass
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("mysql://user:secret@host/db", "SQLite or PostgreSQL"),
        ("postgresql://user:a@secret@host/db", "%40"),
        ("postgresql://user:secret/db", "malformed"),
        ("sqlite://", "names no file"),
        ("secret", "malformed"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, words):
    with pytest.raises(StoreError, match=words) as error:
        database_at(url)
    assert "secret" not in str(error.value)
