"""Backups, restores and moves of a real ledger, and the trimming of its history."""

import asyncio
import os
import shutil
import sqlite3
import stat
import time
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from ledger.ledgers import FLEET, IMAGE, back_up, call, dump, furnish, to_first_schema

import stores
from partita.ledger.store import copying, snapshots, tables
from partita.ledger.store.copying import Damaged, move, restore, verify
from partita.ledger.store.database import StoreError
from partita.ledger.store.opening import opened
from support import Site, gpu, until

# A running server renews its lease.
LEASES = ("head", "commits", "replicas")


async def small(folder, *names, db=None):
    folder.mkdir(exist_ok=True)
    async with Site(folder, db=db) as site:
        await site.report("n", gpu(0))
        for name in names:
            await site.claim("1g.5gb", name=name, wait=0)
    return site.database


def names(where):
    return [name for (name,) in stores.sql(where, "SELECT name FROM claims ORDER BY id")]


def epoch(where):
    return stores.sql(where, "SELECT epoch FROM head")[0][0]


def failing(*_):
    raise OSError("the disk is full")


async def test_a_backup_has_every_table_and_only_its_owner_reads_it(tmp_path):
    (folder := tmp_path / "backups").mkdir()
    async with Site(tmp_path, FLEET) as site:
        await furnish(site)
        file = back_up(site.database, folder / "what? 100% #1.db")
        assert dump(file, LEASES) == dump(site.database, LEASES)
    assert b"".join(content for _, _, content in dump(file)["files"]) == IMAGE
    assert call(verify, file).rows["claims"] == 6
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert list(folder.iterdir()) == [file]


async def test_a_backup_is_of_one_moment_and_holds_up_no_claim(tmp_path, monkeypatch):
    async with Site(tmp_path) as site:
        await site.report("n", *map(gpu, range(len(tables.metadata.tables))))
        before, loop, batches = dump(site.database, LEASES), asyncio.get_running_loop(), snapshots.batches

        def after_a_claim(connection, table):
            asyncio.run_coroutine_threadsafe(site.claim("1g.5gb", name=table.name, wait=0), loop).result(30)
            return batches(connection, table)

        monkeypatch.setattr(snapshots, "batches", after_a_claim)
        file = await asyncio.to_thread(back_up, site.database, tmp_path / "b.db")
        assert dump(file, LEASES) == before
        assert "claims" in names(site.database)


async def test_a_backup_replaces_an_older_one_and_nothing_else(tmp_path):
    where, other = await small(tmp_path, "a"), await small(tmp_path / "other", "b", db=tmp_path / "other.db")
    file = back_up(where, back_up(other, tmp_path / "b.db"))
    assert names(file) == ["a"]
    (tmp_path / "diary").write_text("Dear diary, " * 100)
    call(restore, file, tmp_path / "restored.db", overwrite=False)
    for victim in (other, tmp_path / "diary", tmp_path / "restored.db"):
        content = victim.read_bytes()
        with pytest.raises(StoreError, match="only an older backup"):
            back_up(where, victim)
        assert victim.read_bytes() == content


async def test_an_older_ledger_is_backed_up_as_it_is_and_migrated_only_in_the_restored_one(tmp_path):
    async with Site(tmp_path, db=tmp_path / "old.db") as site:
        await site.report("quiet", gpu(0))
        await site.report("n", gpu(0))
        claim = await site.claim("1g.5gb", nodes=["n"], wait=0)
    to_first_schema(old := site.database)
    stores.sql(old, "UPDATE history SET why = 'a' || char(0) || 'b' WHERE id = 1")
    content = old.read_bytes()
    file = back_up(old, tmp_path / "b.db")
    assert stores.sql(file, "SELECT * FROM alembic_version, silent_nodes") == [("0001", "quiet")]
    saved, site = file.read_bytes(), Site(tmp_path)
    call(restore, file, site.database, overwrite=False)
    assert (old.read_bytes(), file.read_bytes()) == (content, saved)
    async with site:
        assert (await site.get(f"/v1/claims/{claim['name']}"))["grants"] == claim["grants"]
        assert [node["live"] for node in (await site.get("/v1/nodes"))["items"]] == [True, False]


async def test_a_restore_needs_the_flag_and_no_server_and_its_epoch_is_above_both(tmp_path):
    where = await small(tmp_path, "b", "a")
    file = back_up(where, tmp_path / "b.db")
    async with Site(tmp_path) as site:
        await site.claim("1g.5gb", name="later", wait=0)
        with pytest.raises(StoreError, match="server is using"):
            call(restore, file, where, overwrite=True)
    with pytest.raises(StoreError, match="--overwrite"):
        call(restore, file, where, overwrite=False)
    assert names(where) == ["b", "a", "later"]
    for in_backup, in_target in ((0, 7), (7, 0)):
        stores.sql(file, "UPDATE head SET epoch = ?", in_backup)
        stores.sql(where, "UPDATE head SET epoch = ?", in_target)
        call(restore, file, where, overwrite=True)
        assert (names(where), epoch(where)) == (["b", "a"], 8)
    async with Site(tmp_path) as site:
        assert (await site.history())[-1]["what"] == "new-epoch"
        assert "yet to report" in await site.refusal("1g.5gb")
        await site.report("n", gpu(0))
        await site.claim("1g.5gb", name="new", wait=0)
    assert names(where) == ["b", "a", "new"]


@pytest.mark.parametrize("fault", ["damaged backup", "late failure"])
async def test_a_restore_that_fails_changes_nothing(tmp_path, monkeypatch, fault):
    file = back_up(await small(tmp_path, "a"), tmp_path / "b.db")
    where = await small(tmp_path, "b")
    before = dump(where)
    if fault == "damaged backup":
        stores.sql(file, "DELETE FROM nodes")
    else:
        monkeypatch.setattr(copying, "_start_epoch", failing)
    with pytest.raises(Damaged if fault == "damaged backup" else StoreError):
        call(restore, file, where, overwrite=True)
    assert dump(where) == before
    assert call(verify, where).rows["claims"] == 2
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("file_is", ["whole", "garbage", "cut short", "empty", "deleted"])
async def test_the_log_of_a_crashed_server_does_not_come_back(tmp_path, file_is):
    live = await small(tmp_path, "a", db=tmp_path / "live.db")
    file, crashed = back_up(live, tmp_path / "b.db"), tmp_path / "crashed.db"
    async with Site(tmp_path, db=live) as site:
        await site.claim("1g.5gb", name="later", wait=0)
        for suffix in ("", "-wal", "-shm"):
            shutil.copy(f"{live}{suffix}", f"{crashed}{suffix}")
    content = crashed.read_bytes()
    assert names(back_up(crashed, tmp_path / "whole.db")) == ["a", "later"]
    assert crashed.read_bytes() == content
    crashed.write_bytes({"whole": content, "garbage": b"x" * 9999, "cut short": content[:5000]}.get(file_is, b""))
    if file_is == "deleted":
        crashed.unlink()
    call(restore, file, crashed, overwrite=True)
    assert (names(crashed), call(verify, crashed).epoch) == (["a"], 1)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
async def test_what_root_restores_belongs_to_the_servers_user(tmp_path):
    file = back_up(await small(tmp_path, "a"), tmp_path / "b.db")
    (data := tmp_path / "data").mkdir()
    os.chown(data, 4321, 4321)
    for overwrite in (False, True):
        call(restore, file, data / "ledger.db", overwrite=overwrite)
        call(verify, data / "ledger.db")
        assert {path.stat().st_uid for path in data.iterdir()} == {4321}


async def test_a_restore_waits_for_no_reader_for_ever(tmp_path, monkeypatch):
    where = await small(tmp_path, "a", db=tmp_path / "ledger.db")
    file = back_up(where, tmp_path / "b.db")
    monkeypatch.setattr("partita.ledger.store.replacing._BUSY_SECONDS", 0.05)
    with closing(sqlite3.connect(where)) as reader:
        reader.executescript("BEGIN; SELECT * FROM head;")
        stores.sql(where, "UPDATE head SET epoch = 3")
        with pytest.raises(StoreError, match="another program is using"):
            call(restore, file, where, overwrite=True)
    assert epoch(where) == 3


async def test_a_ledger_moves_there_and_back_under_a_running_agent(tmp_path):
    home, away = tmp_path / "ledger.db", stores.postgres_for(tmp_path) or tmp_path / "away/ledger.db"
    async with Site(tmp_path, FLEET, db=home) as site:
        await furnish(site)
        for source, target in ((home, away), (away, home)):
            with pytest.raises(StoreError, match="server is using"):
                call(move, source, target)
            made, history = site.made("n"), await site.history()
            await site.stop_server()
            before = dump(source)
            call(move, source, target)
            assert dump(target) == before
            for refused in (opened(source).__enter__, lambda: back_up(source, tmp_path / "b.db")):  # noqa: B023
                with pytest.raises(StoreError, match="moved"):
                    refused()
            site.database = target
            await site.start_server()
            claim = await site.claim("1g.6gb")
            assert claim["state"] == "ready"
            assert await site.release(claim) == 204
            assert site.made("n") == made
            events = await site.history()
            assert events[: len(history)] == history
            assert {event["claim"] for event in events[len(history) :]} == {claim["name"]}
            assert (await site.http.get("/v1/bitstreams/image/file")).content == IMAGE


async def test_a_move_that_fails_leaves_both_sides_as_they_were(tmp_path, monkeypatch):
    file, other = await small(tmp_path / "one", "a", db=tmp_path / "one.db"), await small(tmp_path, "b")
    empty = stores.postgres_for(tmp_path / "empty") or tmp_path / "empty.db"
    before = dump(file), dump(other)
    for source, target in ((file, other), (other, file), (other, other)):
        with pytest.raises(StoreError, match="is not empty"):
            call(move, source, target)
    monkeypatch.setattr(copying, "transfer", failing)
    for source in (file, other):
        with pytest.raises(StoreError, match="the disk is full"):
            call(move, source, empty)
        call(verify, source)
    assert (dump(file), dump(other)) == before
    with pytest.raises(StoreError, match="there is no ledger"):
        call(verify, empty)


async def test_a_moved_file_is_a_backup_and_a_moved_database_can_be_restored_to(tmp_path):
    file, where = await small(tmp_path / "one", "a", db=tmp_path / "one.db"), Site(tmp_path).database
    call(move, file, where)
    call(move, where, tmp_path / "third.db")
    call(restore, file, where, overwrite=True)
    async with Site(tmp_path) as site:
        assert (await site.get("/v1/status"))["epoch"] == 1
        assert (await site.get("/v1/claims/a"))["state"] == "reserved"


async def test_a_backup_goes_on_while_a_replica_holds_the_lock(tmp_path):
    where = await small(tmp_path, "a")
    with closing(sqlite3.connect(where) if isinstance(where, Path) else psycopg.connect(where)) as holder:
        holder.execute("UPDATE head SET epoch = 9")
        assert epoch(back_up(where, tmp_path / "b.db")) == call(verify, where).epoch == 0


async def test_old_history_goes_and_its_ids_are_never_used_again(tmp_path, monkeypatch):
    monkeypatch.setattr("partita.server.upkeep._EVENTS_AT_A_TIME", 2)
    where = await small(tmp_path, "a", "b", "c", "d")
    ids = [id for (id,) in stores.sql(where, "SELECT id FROM history ORDER BY id")]
    stores.sql(where, "UPDATE history SET time = ? WHERE id < ?", time.time() - 2.1 * 86400, ids[-2])
    stores.sql(where, "UPDATE history SET time = ? WHERE id >= ?", time.time() - 1.9 * 86400, ids[-2])
    revision = stores.sql(where, "SELECT revision FROM head")[0][0]

    async def left(site):
        await site.ledger.aside(lambda *_: None)
        return [event["id"] for event in await site.history()]

    async with Site(tmp_path) as site:
        assert await left(site) == ids
    for days, kept in ((2, ids[-2:]), (1, ids[-1:])):
        async with Site(tmp_path, history_days=days) as site:
            await until(lambda: site.sql("SELECT count(*) FROM history")[0][0] <= len(kept))  # noqa: B023
            assert await left(site) == kept
            assert (await site.get("/v1/status"))["revision"] == revision
    async with Site(tmp_path, history_days=1e-6) as site:
        await site.claim("1g.5gb", name="e", wait=0)
        await until(lambda: site.sql("SELECT id FROM history") == [(ids[-1] + 1,)])
    assert names(where) == ["a", "b", "c", "d", "e"]
