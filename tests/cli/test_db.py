"""`partita db`, and the export of the history."""

import csv
import io
import json
import re
import shlex
import socket
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from ledger.ledgers import dump

import stores
from partita.cli import main
from partita.ledger.store.opening import database_at, opened


@pytest.fixture
def alone(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, with no server, and gives all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))

    def run(command, expected=0):
        code, (out, err) = main(shlex.split(command)), capsys.readouterr()
        assert (code, err.count("\n")) == (expected, bool(expected)), (out, err)
        return out + err

    return run


def new_ledger(where):
    with opened(where):
        return where, f"sqlite:///{where}" if isinstance(where, Path) else where


@pytest.fixture
def ledger(tmp_path):
    return new_ledger(stores.postgres_for(tmp_path) or tmp_path / "ledger.db")


def test_a_running_ledger_is_backed_up_restored_and_moved(partita, server, alone, tmp_path):
    partita("claim 1g.5gb")
    running = f"--db {server.db}" if server.db else f"--data {server.log.parent}/data"
    assert "1 claim, 10 nodes" in alone(f"db verify {running}")
    assert "Backed up revision" in alone(f"db backup b.db {running}")
    for command in ("restore b.db --overwrite", "copy --to sqlite:///never.db"):
        assert re.search("server is using .*; stop .* first", alone(f"db {command} {running}", 1))
    assert "epoch 1" in alone("db restore b.db --data new")
    assert "add --overwrite" in alone("db restore b.db --data new", 1)
    to = stores.postgres_for(tmp_path) or "sqlite:///moved.db"
    assert "1 claim, 10 nodes" in alone(f"db copy --data new --to {to}")
    assert "epoch 1" in alone(f"db verify --db {to}")
    for command in ("serve --port 0", "db verify", "db backup again.db", "db copy --to sqlite:///twice.db"):
        assert "has moved it" in alone(f"{command} --data new", 1)


def test_the_ledger_is_found_as_serve_finds_it(alone, tmp_path, monkeypatch):
    for folder in ("share/partita", "etc/data", "flag", "variable"):
        new_ledger(tmp_path / folder / "ledger.db")
    (tmp_path / "etc/server.yaml").write_text("data: data\nhost: 0.0.0.0")
    assert "share/partita/ledger.db is sound" in alone("db verify")
    assert "etc/data/ledger.db is sound" in alone("db verify --settings etc/server.yaml")
    assert "flag/ledger.db is sound" in alone("db verify --settings etc/server.yaml --data flag")
    monkeypatch.setenv("PARTITA_DB", "sqlite:///variable/ledger.db")
    assert "variable/ledger.db is sound" in alone("db verify")


def test_damage_is_listed(alone, ledger):
    stores.sql(ledger[0], "INSERT INTO claims (project, name, body) VALUES ('p', ?, '')", "a\x1b[2J")
    said = alone(f"db verify --db {ledger[1]}", 1)
    assert said.startswith("the row p/a\\x1b[2J of claims does not decode")
    assert "is damaged, with 1 problem" in said


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("db verify --data nowhere", 1, "there is no ledger in nowhere/ledger.db"),
        ("db backup b.db --data nowhere", 1, "there is no ledger"),
        ("db restore missing.db --data nowhere", 1, "there is no ledger in missing.db"),
        ("db copy --data nowhere --to sqlite:///b.db", 1, "there is no ledger"),
        ("db backup nowhere/b.db --data .", 1, "there is no folder"),
        ("db backup . --data .", 1, ". is a folder; name the backup's file"),
        ("db restore . --data nowhere", 1, "it is a folder"),
        ("db backup ledger.db --data .", 1, "is a server's ledger"),
        ("db restore ledger.db --data ledger.db", 1, "cannot restore"),
        ("db copy --data . --to b.db", 1, "malformed"),
        ("db verify ledger.db --data .", 2, "not both"),
        ("db verify --data . --db sqlite:///ledger.db", 2, "not both"),
        ("db copy --data .", 2, "--to"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(alone, tmp_path, command, code, words):
    before = dump(new_ledger(tmp_path / "ledger.db")[0])
    assert words in alone(command, code)
    assert all(path.name.startswith("ledger.db") for path in tmp_path.iterdir())
    assert dump(tmp_path / "ledger.db") == before


def test_a_ledger_of_a_newer_release_is_refused_untouched_by_every_command(alone, ledger, tmp_path):
    where, url = ledger
    alone(f"db backup good.db --db {url}")
    alone(f"db backup newer.db --db {url}")
    for newer in (where, tmp_path / "newer.db"):
        stores.sql(newer, "UPDATE alembic_version SET version_num = '9999'")

    def state():
        return dump(where), stores.sql(where, "SELECT * FROM alembic_version")

    before, files = state(), {path: path.read_bytes() for path in tmp_path.glob("*.db")}
    for command in (
        f"serve --port 0 --db {url}",
        f"db verify --db {url}",
        f"db backup good.db --db {url}",
        f"db restore good.db --overwrite --db {url}",
        f"db copy --db {url} --to sqlite:///to.db",
        f"db copy --db sqlite:///good.db --to {url}",
        "db verify newer.db",
        "db backup newer.db --db sqlite:///good.db",
        "db restore newer.db --db sqlite:///to.db",
    ):
        assert "is it from a newer one?" in alone(command, 1)
    assert state() == before
    assert {path: path.read_bytes() for path in tmp_path.glob("*.db")} == files


def test_another_programs_database_is_not_overwritten(alone, tmp_path):
    where = stores.postgres_for(tmp_path) or tmp_path / "recipes.db"
    stores.sql(where, "CREATE TABLE claims (name TEXT)")
    new_ledger(tmp_path / "b.db")
    url = where if isinstance(where, str) else f"sqlite:///{where}"
    assert "some other program" in alone(f"db restore b.db --overwrite --db {url}", 1)


def test_no_password_is_shown(alone, tmp_path):
    new_ledger(tmp_path / "ledger.db")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        for url in (f"postgresql://user:hunter2@{host}/db", f"postgresql://user@{host}/db?password=hunter2"):
            for command, code in (
                ("verify --db", 1),
                ("backup b.db --db", 1),
                ("restore ledger.db --db", 1),
                ("copy --data . --to", 1),
                ("verify", 2),
                ("verify --data", 2),
                ("backup b.db", 2),
                ("copy", 2),
            ):
                assert "hunter2" not in alone(f"db {command} {url}", code)


def test_a_url_with_several_hosts_is_named_with_them_and_without_its_secrets():
    url = "postgresql://me:hunter2@/db?host=127.0.0.1:1&host=127.0.0.1:2&password=hunter2&sslpassword=hunter2"
    with closing(database_at(url)) as database:
        assert database.name == "postgresql://me:***@/db?host=127.0.0.1:1&host=127.0.0.1:2"


def test_only_its_owner_reads_a_new_ledger(tmp_path):
    with opened(tmp_path / "ledger.db") as database, database.engine.connect() as connection:
        connection.exec_driver_sql("SELECT * FROM head")
        modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir() if path.suffix != ".lock"}
    assert modes == dict.fromkeys(("ledger.db", "ledger.db-wal", "ledger.db-shm"), 0o600)


def test_no_password_is_shown_after_success(alone, postgres):
    url = new_ledger(postgres)[1].replace("@", ":hunter2@")
    for command in ("verify", "backup b.db", "restore b.db --overwrite", "copy --to sqlite:///to.db"):
        assert "hunter2" not in alone(f"db {command} --db {url}")


def test_an_export_has_every_event_oldest_first(partita, monkeypatch):
    monkeypatch.setattr("partita.client.session._PAGE", 7)
    events = partita("history --limit 0 --json").json["items"]
    assert len(events) > 50
    assert [json.loads(line) for line in partita("history --export jsonl").out.splitlines()] == events
    rows = list(csv.DictReader(io.StringIO(partita("history --export csv").out)))
    assert [(int(row["id"]), row["what"], row["claim"] or None) for row in rows] == [
        (event["id"], event["what"], event["claim"]) for event in events
    ]
    assert datetime.fromisoformat(rows[0]["time"]) == datetime.fromtimestamp(events[0]["time"], UTC)


def test_two_periods_that_meet_share_no_event_and_miss_none(partita):
    partita("claim 1g.5gb --name before")
    moment = datetime.now(UTC).isoformat()
    partita("claim 1g.5gb --name after")
    earlier, later = (partita(f"history --export jsonl --{flag} {moment}").out for flag in ("until", "since"))
    assert earlier + later == partita("history --export jsonl").out
    assert {json.loads(line)["claim"] for line in later.splitlines()} - {None} == {"after"}
    assert '"after"' not in earlier
    assert "before" not in partita(f"history --since {moment}").out
    assert partita("history --export csv --until 1999-01-01").out.count("\n") == 1


@pytest.mark.parametrize(
    ("why", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-2", "'-2"),
        ("done;+1", "done;'+1"),
        ("\t=1\n=2", "\\t=1\\n=2"),
        ('fini, "déjà"', 'fini, "déjà"'),
    ],
)
def test_csv_holds_no_formula(partita, why, cell):
    partita("claim 1g.5gb --name sheet")
    partita(f"release sheet --why {shlex.quote(why)}")
    rows = csv.DictReader(io.StringIO(partita("history sheet --export csv").out))
    assert [row["why"] for row in rows if row["what"] == "releasing"][-1] == cell


@pytest.mark.parametrize(
    "flags",
    ["--since yesterday", "--since 2030-01-02 --until 2030-01-01", "--export csv --limit 5", "--export xml"],
)
def test_a_wrong_export_writes_nothing(partita, flags):
    assert partita(f"history {flags}", 2).out == ""
