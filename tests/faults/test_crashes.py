"""Servers that are killed or frozen, and a PostgreSQL that crashes or is cut off, while clients claim."""

import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

from faults.databases import Cluster, Gate, Proxy
from faults.rig import ROUNDS, Load, agent, check, eventually, ledger_of, place, send, server, thorough

import stores
from partita.cli import main
from support import gpu


def claim_the_only(url, node, name):
    return send(url, "POST", "/v1/claims", {"name": name, "nodes": [node], "requests": [{"profile": "whole"}]})


def add_node(url, node):
    """With one GPU and no agent."""
    assert send(url, "PUT", f"/v1/nodes/{node}", {"devices": [gpu(0)]}).status_code == 200


def answered(ask):
    def attempt():
        reply = ask()
        return reply.status_code != 503 and reply

    return eventually(attempt)


def test_a_server_is_killed_again_and_again(tmp_path):
    with server(tmp_path) as one, agent(tmp_path, one.url):
        with Load(one) as load:
            for seed in range(ROUNDS):
                load.goes_on(random.Random(seed).randint(35, 60))
                one.stop()
                one.start()
            load.goes_on()
            held, backup = set(load.held), tmp_path / "backup.db"
            assert main(["db", "backup", str(backup), *ledger_of(one)]) == main(["db", "verify", str(backup)]) == 0
            assert {name for (name,) in stores.sql(backup, "SELECT name FROM claims")} >= held & set(load.held)
        check(tmp_path, one, held=load.held, released=load.released)


@thorough
def test_one_of_two_replicas_is_killed(tmp_path, postgres):
    with server(tmp_path, postgres) as one, server(tmp_path, postgres) as two, agent(tmp_path, two.url):
        with Load(one, two) as load:
            for seed in range(ROUNDS - 1):
                load.goes_on(random.Random(seed).randint(50, 80))
                (victim := (one, two)[seed % 2]).stop()
                # While the agent's replica is away no release ends, so the node may fill up.
                load.goes_on(10, or_refused=True)
                victim.start()
            load.goes_on()
        check(tmp_path, one, two, held=load.held, released=load.released)


def test_postgres_crashes_in_a_commit(tmp_path):
    """Before the commit's record is written, and after it is on the disk but before the server hears of that."""
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with Cluster() as cluster, server(tmp_path, cluster.url) as one, agent(tmp_path, one.url):
        with Load(one) as load, ThreadPoolExecutor() as pool:
            for n in range(ROUNDS):
                load.goes_on(40)
                add_node(one.url, node := f"lone-{n}")
                if n % 2:
                    stores.sql(cluster.url, "ALTER SYSTEM SET synchronous_standby_names = 'nobody'")
                    stores.sql(cluster.url, "SELECT pg_reload_conf()")
                    eventually(lambda: stores.sql(cluster.url, waiting))
                    stores.sql(cluster.url, "ALTER SYSTEM RESET synchronous_standby_names")
                else:
                    gate = Gate(cluster.url, f"cut-{n}", in_commit=True)
                asked = pool.submit(claim_the_only, one.url, node, f"cut-{n}")
                assert n % 2 or gate.reached() == "COMMIT"
                cluster.crash()
                gate.open()
                assert asked.result().status_code == 503
                cluster.start()
                reply = answered(lambda: claim_the_only(one.url, node, f"next-{n}"))  # noqa: B023
                assert reply.status_code == 201, reply.text
                load.held[f"next-{n}"] = place(reply.json())
            load.goes_on()
        assert load.unavailable
        check(tmp_path, one, held=load.held, released=load.released)


def test_the_connection_is_cut_in_a_slow_commit(tmp_path, postgres):
    """While its outcome is open, the GPU goes to nobody else."""
    with Proxy(postgres) as proxy, server(tmp_path, proxy.url, lock_seconds=0.5) as one, agent(tmp_path, one.url):
        with Load(one) as load, ThreadPoolExecutor() as pool:
            for n in range(ROUNDS):
                load.goes_on()
                add_node(one.url, node := f"lone-{n}")
                slow, rival, fails = f"slow-{n}", f"rival-{n}", n % 2
                gate = Gate(postgres, slow, in_commit=True, then="RAISE 'no'" if fails else "NULL")
                asked = pool.submit(claim_the_only, one.url, node, slow)
                assert gate.reached() == "COMMIT"
                proxy.cut()
                assert asked.result().status_code == 503
                racing = pool.submit(answered, lambda: claim_the_only(one.url, node, rival))  # noqa: B023
                if n == 0:
                    assert send(one.url, "GET", f"/v1/claims/{slow}").status_code == 503
                gate.open()
                assert racing.result().status_code == (201 if fails else 409)
                repeated = answered(lambda: claim_the_only(one.url, node, slow))  # noqa: B023
                assert repeated.status_code == (409 if fails else 200)
                winner = (racing.result() if fails else repeated).json()
                load.held[winner["name"]] = place(winner)
            load.goes_on()
        check(tmp_path, one, held=load.held, released=load.released)


def test_a_replica_freezes_with_the_lock(tmp_path, postgres):
    with (
        server(tmp_path, postgres, lock_seconds=1) as one,
        server(tmp_path, postgres, lock_seconds=1) as two,
        agent(tmp_path, two.url),
    ):
        with Load(two) as load, ThreadPoolExecutor() as pool:
            for n in range(ROUNDS - 1):
                load.goes_on()
                add_node(one.url, node := f"lone-{n}")
                gate = Gate(postgres, f"frozen-{n}", in_commit=False)
                asked = pool.submit(claim_the_only, one.url, node, f"frozen-{n}")
                gate.reached()
                one.process.send_signal(signal.SIGSTOP)
                # Until every thread has stopped, one could still send the COMMIT.
                os.waitpid(one.process.pid, os.WUNTRACED)
                gate.open()
                reply = answered(lambda: claim_the_only(two.url, node, f"awake-{n}"))  # noqa: B023
                assert reply.status_code == 201, reply.text
                load.held[f"awake-{n}"] = place(reply.json())
                load.goes_on()
                one.process.send_signal(signal.SIGCONT)
                assert asked.result().status_code == 503
                assert claim_the_only(one.url, node, f"frozen-{n}").status_code == 409
        two.said("held the lock for 1 s in silence")
        check(tmp_path, one, two, held=load.held, released=load.released)
