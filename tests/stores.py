"""The store under the tests: SQLite, or with PARTITA_TEST_POSTGRES a new database of that cluster for each test."""

import os
import sqlite3
import tempfile
import uuid
from contextlib import closing
from functools import cache
from pathlib import Path

import psycopg

from partita.ledger.store.opening import opened

CLUSTER = os.environ.get("PARTITA_TEST_POSTGRES")

# Each time that a test has left the choice of a store to this module.
asked = []
_made = []
_by_folder = {}


def sql(where, statement, *parameters):
    """The rows of one statement, or None."""
    if isinstance(where, Path):
        connection = sqlite3.connect(where, isolation_level=None)
    else:
        connection = psycopg.connect(where, autocommit=True)
        statement = statement.replace("?", "%s")
    with closing(connection):
        cursor = connection.execute(statement, parameters or ())
        return cursor.fetchall() if cursor.description else None


def name_of(url):
    return url.rpartition("/")[2]


def new_database(template="template0"):
    url = f"{CLUSTER.rpartition('/')[0]}/test_{uuid.uuid4().hex}"
    sql(CLUSTER, f"CREATE DATABASE {name_of(url)} TEMPLATE {template}")
    _made.append(url)
    return url


def postgres_for(folder):
    """The same for one folder, as a file in it would be. None on SQLite."""
    asked.append(folder)
    if CLUSTER and folder not in _by_folder:
        _by_folder[folder] = new_database()
    return _by_folder.get(folder)


@cache
def _migrated():
    with tempfile.TemporaryDirectory() as folder:
        with opened(path := Path(folder) / "ledger.db"):
            pass
        # So that each copy becomes a ledger with an id of its own.
        sql(path, "DELETE FROM head")
        return path.read_bytes()


def prepare(where):
    """Gives a new file its tables, since making them would cost more than many a test."""
    if isinstance(where, Path) and where.parent.exists() and not where.exists():
        where.write_bytes(_migrated())


def copy_of(where):
    return where.read_bytes() if isinstance(where, Path) else new_database(name_of(where))


def put_back(where, copy):
    if isinstance(where, Path):
        where.write_bytes(copy)
    else:
        sql(CLUSTER, f"DROP DATABASE {name_of(where)} WITH (FORCE)")
        sql(CLUSTER, f"CREATE DATABASE {name_of(where)} TEMPLATE {name_of(copy)}")


def dropping_those_made():
    """The body of a fixture."""
    kept = len(_made)
    yield
    while len(_made) > kept:
        sql(CLUSTER, f"DROP DATABASE {name_of(_made.pop())} WITH (FORCE)")
