"""Reads Cyborg's database, in one read-only transaction."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa

from partita.core.errors import Invalid
from partita.formats.typed import convert, quoted
from partita.openstack.cloud import BadConfig, ConfigFile
from partita.openstack.importing.snapshot import Snapshot

# Alembic revisions, oldest first. They differ only in what is not read.
SCHEMAS = ("6c77bd6afea5", "9625668549b5", "a35b4295a0e5", "b47c8f2d1e3a")

_ONE_SNAPSHOT = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
# By backend: the driver that Partita has, the extra that brings it, and how a snapshot begins.
_BACKENDS = {
    "mysql": ("mysql+pymysql", "openstack", (_ONE_SNAPSHOT, "START TRANSACTION")),
    "mariadb": ("mariadb+pymysql", "openstack", (_ONE_SNAPSHOT, "START TRANSACTION")),
    "postgresql": ("postgresql+psycopg", "postgres", ("BEGIN", _ONE_SNAPSHOT)),
    "sqlite": ("sqlite", "", ("BEGIN",)),
}
_TIMES = ("created_at", "updated_at")


class Unreadable(Exception):
    pass


def url_in(path: Path) -> str:
    try:
        url = ConfigFile(path).get("database", "connection")
    except BadConfig as error:
        raise Unreadable(str(error)) from None
    if not url:
        raise Unreadable(f"{path} has no `connection` in its section [database]")
    return url


def read(given: str) -> Snapshot:
    try:
        url = sa.make_url(given)
    except (sa.exc.ArgumentError, ValueError):
        raise Unreadable("that is not a database URL, such as mysql+pymysql://cyborg:PASSWORD@db/cyborg") from None
    if url.get_backend_name() not in _BACKENDS:
        raise Unreadable(f"Partita reads MySQL, MariaDB, PostgreSQL and SQLite, and not {url.get_backend_name()}")
    if "@" in (url.host or ""):
        raise Unreadable("the database URL has two `@`; in a password, write it as %40")
    driver, extra, beginning = _BACKENDS[url.get_backend_name()]
    where = url.set(query={}).render_as_string()
    # A plugin is one of Cyborg's own installation, such as DevStack's counter.
    url = url.set(drivername=driver).difference_update_query(["plugin"])
    if driver == "sqlite":
        url = url.set(database=f"file:{quote(url.database or '')}", query={"mode": "ro", "uri": "true"})
    try:
        with sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
            for statement in beginning:
                connection.exec_driver_sql(statement)
            _check_schema(connection, where)
            return convert(_tables(connection), Snapshot)
    except ImportError:
        raise Unreadable(f"the driver for {where} is not installed: pip install 'partita[{extra}]'") from None
    except (sa.exc.SQLAlchemyError, Invalid, TypeError, ValueError, OSError) as error:
        cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
        raise Unreadable(f"cannot read {where}: {' '.join(str(cause).split())}") from None


def _check_schema(connection: sa.Connection, where: str) -> None:
    if not all(map(sa.inspect(connection).has_table, ("alembic_version", "extended_accelerator_requests"))):
        raise Unreadable(f"{where} is not a database of Cyborg's")
    versions = [str(row.version_num) for row in connection.execute(sa.text("SELECT version_num FROM alembic_version"))]
    if len(versions) != 1 or versions[0] not in SCHEMAS:
        raise Unreadable(
            f"{where} has the schema {quoted(' '.join(versions))}, and Partita reads {', '.join(SCHEMAS)}. "
            "If Cyborg is older than 17, run Cyborg 17's `cyborg-dbsync upgrade` on a copy."
        )


def _rows(connection: sa.Connection, table: str, names: str) -> Sequence[Any]:
    columns = (sa.column(name, sa.DateTime if name in _TIMES else None) for name in ("id", *names.split()))
    return connection.execute(sa.select(sa.table(table, *columns)).order_by("id")).all()


def _seconds(time: datetime | None) -> float | None:
    return time.replace(tzinfo=UTC).timestamp() if time else None


def _tables(connection: sa.Connection) -> dict[str, list[dict[str, object]]]:
    """Joined here, so that a row whose other half is missing is still named."""
    handles, firsts = {}, dict[int, object]()
    for row in _rows(connection, "attach_handles", "uuid deployable_id attach_type attach_info"):
        handles[row.id] = {"uuid": row.uuid, "type": row.attach_type, "info": row.attach_info}
        firsts.setdefault(row.deployable_id, handles[row.id])
    paths = {row.device_id: row.cpid_info for row in _rows(connection, "controlpath_ids", "device_id cpid_info")}
    devices = {
        row.id: {"host": row.hostname, "type": row.type, "vendor": row.vendor, "status": row.status}
        for row in _rows(connection, "devices", "hostname type vendor status")
    }
    attributes: dict[int, list[tuple[str, str]]] = {}
    for row in _rows(connection, "attributes", "deployable_id key value"):
        attributes.setdefault(row.deployable_id, []).append((row.key, row.value))
    profiles = {
        row.id: {
            "uuid": row.uuid,
            "name": row.name,
            "json": row.profile_json,
            "description": row.description,
            "created": _seconds(row.created_at),
        }
        for row in _rows(connection, "device_profiles", "uuid name profile_json description created_at")
    }
    deployables = [
        {
            "uuid": row.uuid,
            "name": row.name,
            "units": row.num_accelerators,
            **devices.get(row.device_id, dict.fromkeys(("host", "type", "vendor", "status"), "")),
            "control_path": paths.get(row.device_id),
            "provider": row.rp_uuid,
            "attributes": attributes.get(row.id, ()),
            "handle": firsts.get(row.id),
        }
        for row in _rows(connection, "deployables", "uuid name num_accelerators device_id rp_uuid")
    ]
    columns = (
        "uuid state device_profile_id device_profile_group_id project_id hostname device_rp_uuid instance_uuid "
        "attach_handle_id created_at updated_at"
    )
    requests = [
        {
            "uuid": row.uuid,
            "state": row.state,
            "profile": profiles.get(row.device_profile_id, {}).get("uuid"),
            "group_id": row.device_profile_group_id,
            "project": row.project_id,
            "host": row.hostname,
            "provider": row.device_rp_uuid,
            "instance": row.instance_uuid,
            "handle": handles.get(row.attach_handle_id),
            "created": _seconds(row.created_at),
            "updated": _seconds(row.updated_at),
        }
        for row in _rows(connection, "extended_accelerator_requests", columns)
    ]
    return {"profiles": list(profiles.values()), "deployables": deployables, "requests": requests}
