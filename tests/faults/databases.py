"""A PostgreSQL of the test's own, a proxy to cut, and a gate at which a commit waits."""

import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
from faults.rig import eventually

import stores

_SCRIPT = Path(__file__).parents[2] / ".ci/postgres"


class Cluster:
    """With fsync on. `prefix` enters the mount namespace that has `folder`."""

    def __init__(self, folder=None, prefix=()):
        if not stores.CLUSTER or subprocess.run([_SCRIPT, "found"]).returncode:
            pytest.skip("PARTITA_TEST_POSTGRES is not set, or PostgreSQL's server is not installed")
        # The user postgres cannot reach pytest's folders.
        self._folder, self._prefix = folder or tempfile.mkdtemp(dir="/tmp"), prefix

    def _do(self, action, *settings, check=True):
        command = [*self._prefix, _SCRIPT, action, self._folder, *settings]
        return subprocess.run(command, check=check, stdout=subprocess.PIPE, text=True).stdout.strip()

    def start(self):
        self.url = self._do("start", "fsync=on", "shared_buffers=16MB")

    def crash(self):
        self._do("crash")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._do("crash", check=False)
        subprocess.run([*self._prefix, "rm", "-r", self._folder], check=True)


class Proxy:
    def __init__(self, url):
        address = psycopg.conninfo.conninfo_to_dict(url)
        self._far, self._open = (address["host"], int(address["port"])), []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f"{address['host']}:{address['port']}", f"127.0.0.1:{self._listener.getsockname()[1]}")

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._open.append(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(self._far)
                self._open += ends
                for pair in (ends, ends[::-1]):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        ends, self._open = self._open, []
        for end in ends:
            with suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)


class Gate:
    """The transaction that stores the claim of this name waits here, with the lock: in its COMMIT, or before it."""

    def __init__(self, url, claim, *, in_commit, then="NULL"):
        self._url, self._holder = url, psycopg.connect(url, autocommit=True)
        self._holder.execute(f"""
            CREATE OR REPLACE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$
            BEGIN PERFORM pg_advisory_xact_lock(1); {then}; RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER "{claim}" AFTER INSERT ON claims
            INITIALLY {"DEFERRED" if in_commit else "IMMEDIATE"}
            FOR EACH ROW WHEN (NEW.name = '{claim}') EXECUTE FUNCTION gate();
            SELECT pg_advisory_lock(1)
        """)

    def reached(self):
        """The statement that waits."""
        query = "SELECT query FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
        return eventually(lambda: stores.sql(self._url, query))[0][0]

    def open(self):
        self._holder.close()


def refuse_writes(where):
    """As a full disk does. Returns the statement that ends it."""
    stores.sql(where, "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'no room'; END$$")
    stores.sql(where, "CREATE TRIGGER refuse BEFORE UPDATE ON head EXECUTE FUNCTION refuse()")
    return "DROP FUNCTION refuse CASCADE"
