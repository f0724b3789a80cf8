"""Time in which the server could not have heard a node does not count against it."""

import signal
import time
from contextlib import ExitStack

import pytest
from faults.databases import Cluster, refuse_writes
from faults.rig import agent, check, eventually, listed, place, send, server, thorough

import stores
from support import gpu

SILENT_AFTER = 3
JOB = {"name": "job", "requests": [{"profile": "whole"}]}


def note_silences(where):
    """So that a node which is silent for only a moment is caught too."""
    stores.sql(where, "CREATE TABLE silenced (name TEXT)")
    when, note = "WHEN (NEW.body NOT LIKE '%hearers\":[\"%')", "INSERT INTO silenced VALUES (NEW.name);"
    if isinstance(where, str):
        stores.sql(
            where, f"CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {note} RETURN NULL; END$$"
        )
    action = "EXECUTE FUNCTION note()" if isinstance(where, str) else f"BEGIN {note} END"
    when = when.replace("%", "%%") if isinstance(where, str) else when
    stores.sql(where, f"CREATE TRIGGER note AFTER UPDATE ON nodes FOR EACH ROW {when} {action}")


def renewals(where, count):
    seen = set()
    eventually(lambda: seen.add(str(stores.sql(where, "SELECT * FROM replicas ORDER BY id"))) or len(seen) > count)


def test_replicas_that_could_read_but_not_write_do_not_take_each_other_for_dead(tmp_path, postgres):
    with (
        server(tmp_path, postgres, silent_after_seconds=SILENT_AFTER, lock_seconds=0.5) as one,
        server(tmp_path, postgres, silent_after_seconds=SILENT_AFTER, lock_seconds=0.5) as two,
        agent(tmp_path, two.url),
    ):
        eventually(lambda: listed(one.url, "devices"))
        claim = send(one.url, "POST", "/v1/claims?wait=30", JOB).json()
        note_silences(postgres)
        # One of them is the first to write again, and has seen the other's last renewal.
        two.process.send_signal(signal.SIGSTOP)
        renewals(postgres, 3)
        mend = refuse_writes(postgres)
        time.sleep(SILENT_AFTER + 1)
        stores.sql(postgres, mend)
        renewals(postgres, 1)
        send(one.url, "PUT", "/v1/nodes/dead", {"devices": [gpu(0)]})
        two.process.send_signal(signal.SIGCONT)
        assert set(eventually(lambda: stores.sql(postgres, "SELECT name FROM silenced"))) == {("dead",)}
        check(tmp_path, one, two, held={"job": place(claim)})


@thorough
@pytest.mark.parametrize("away", ["the server", "the database"])
def test_an_outage_marks_no_node_silent(tmp_path, away):
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster()) if away == "the database" else None
        one = stack.enter_context(server(tmp_path, cluster and cluster.url, silent_after_seconds=SILENT_AFTER))
        node = stack.enter_context(agent(tmp_path, one.url))
        eventually(lambda: listed(one.url, "devices"))
        claim = send(one.url, "POST", "/v1/claims?wait=30", JOB).json()
        note_silences(where := one.db or tmp_path / "data/ledger.db")
        # It never speaks again, which shows that the server's clock does run afterwards.
        send(one.url, "PUT", "/v1/nodes/dead", {"devices": [gpu(0)]})
        # Or a prompt agent would be heard before the server first looks, and hide a fault.
        node.process.send_signal(signal.SIGSTOP)
        cluster.crash() if cluster else one.stop()
        time.sleep(SILENT_AFTER + 1)
        (cluster or one).start()
        eventually(lambda: send(one.url, "GET", "/v1/status").is_success)
        time.sleep(SILENT_AFTER / 4)
        node.process.send_signal(signal.SIGCONT)
        assert set(eventually(lambda: stores.sql(where, "SELECT name FROM silenced"))) == {("dead",)}
        assert [(each["name"], each["live"]) for each in listed(one.url, "nodes")] == [("dead", False), ("n", True)]
        check(tmp_path, one, held={"job": place(claim)})
