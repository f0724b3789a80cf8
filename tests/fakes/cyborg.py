"""A database with the tables of Cyborg 17, filled as its drivers and its API fill them."""

import json
import re
import sqlite3
import uuid
from typing import NamedTuple

import msgspec

from partita.openstack.importing import reading
from support import TOKEN, until

TABLES = {
    "devices": "type, vendor, model, std_board_info, vendor_board_info, hostname, status, device_state",
    "controlpath_ids": "device_id, cpid_type, cpid_info",
    "deployables": "parent_id, root_id, name, num_accelerators, device_id, rp_uuid, driver_name, bitstream_id",
    "attributes": "deployable_id, key, value",
    "attach_handles": "deployable_id, cpid_id, in_use, attach_type, attach_info",
    "device_profiles": "name, profile_json, description",
    "extended_accelerator_requests": (
        "project_id, state, device_profile_id, device_profile_group_id, hostname, device_rp_uuid, instance_uuid, "
        "attach_handle_id, substate, deployable_id"
    ),
}
REQUESTS = "extended_accelerator_requests"
PROJECT = "4f1d0c9e8b7a46d3a2b1c0d9e8f7a6b5"


class Row(NamedTuple):
    id: int
    uuid: str


class Deployable(NamedTuple):
    id: int
    name: str
    host: str
    provider: str
    handles: list[Row]
    profile: Row


class Server(NamedTuple):
    uuid: str
    requests: list[str]
    handles: list[str]


def pci(address, **more):
    return json.dumps(dict(zip(("domain", "bus", "device", "function"), re.split("[:.]", address), strict=True)) | more)


class Cyborg:
    def __init__(self, folder, name="cyborg.sqlite"):
        self.path = folder / name
        self.url = f"sqlite:///{self.path}"
        self.sql = sqlite3.connect(self.path, isolation_level=None).execute
        self.sql("PRAGMA synchronous = OFF")
        self.sql("CREATE TABLE alembic_version AS SELECT 'b47c8f2d1e3a' AS version_num")
        for table, columns in TABLES.items():
            self.sql(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, uuid UNIQUE, {columns}, created_at, updated_at)")

    def add(self, table, **fields):
        fields = {"uuid": str(uuid.uuid4()), "created_at": "2025-03-01 12:00:00.000000", **fields}
        statement = f"INSERT INTO {table} ({', '.join(fields)}) VALUES ({', '.join('?' * len(fields))})"
        return Row(self.sql(statement, [*fields.values()]).lastrowid, fields["uuid"])

    def profile(self, name, *groups):
        return self.add("device_profiles", name=name, profile_json=json.dumps({"groups": groups}))

    def deployable(self, host, address, kind, rc, *traits, handles=None, units=None, vendor="", name=None, **info):
        """With a device profile that asks for it. `handles` are addresses, and with `asked_type` those of parents."""
        handles, name = handles or [address], name or f"{host}_{address}"
        device = self.add("devices", type=kind, vendor=vendor, model="a model", hostname=host, status="enabled")
        path = self.add("controlpath_ids", device_id=device.id, cpid_type="PCI", cpid_info=pci(address))
        provider, units = str(uuid.uuid3(uuid.NAMESPACE_DNS, name)), units or len(handles)
        row = self.add("deployables", name=name, num_accelerators=units, device_id=device.id, rp_uuid=provider)
        for key, value in [("rc", rc), *((f"trait{n}", trait) for n, trait in enumerate(traits))]:
            self.add("attributes", deployable_id=row.id, key=key, value=value)
        alike = {"deployable_id": row.id, "cpid_id": path.id, "attach_type": "MDEV" if "asked_type" in info else "PCI"}
        made = [self.add("attach_handles", **alike, in_use=0, attach_info=pci(one, **info)) for one in handles]
        required = {f"trait:{trait}": "required" for trait in traits if trait.startswith("CUSTOM_")}
        profile = self.profile(f"profile-{row.id}", {f"resources:{rc}": "1"} | required)
        return Deployable(row.id, name, host, provider, made, profile)

    def request(self, profile, state="Initial", **fields):
        usual = {"project_id": PROJECT, "device_profile_group_id": 0, "substate": "Initial"}
        return self.add(REQUESTS, state=state, device_profile_id=profile.id, **usual | fields).uuid

    def boot(self, deployable, *numbers):
        """A server with those of its handles. `in_use` is left wrong, as Cyborg can leave it."""
        server, handles = str(uuid.uuid4()), [deployable.handles[n] for n in numbers or [0]]
        where = {"hostname": deployable.host, "device_rp_uuid": deployable.provider, "deployable_id": deployable.id}
        requests = [
            self.request(deployable.profile, "Bound", instance_uuid=server, attach_handle_id=handle.id, **where)
            for handle in handles
        ]
        return Server(server, requests, [handle.uuid for handle in handles])

    def delete(self, server):
        self.sql(f"DELETE FROM {REQUESTS} WHERE instance_uuid = ?", [server.uuid])

    def send(self, site, **params):
        return site.http.post(
            "/v1/openstack/import", params=params, content=msgspec.json.encode(reading.read(self.url))
        )

    async def into(self, site, **params):
        """The report of an import."""
        reply = await self.send(site, **params)
        assert reply.status_code == 200, reply.text
        return reply.json()


def steps(report, action):
    return {step["name"]: step["detail"] for step in report["steps"] if step["action"] == action}


async def as_nova(site, method, path, body=None, **params):
    headers = {"X-Auth-Token": TOKEN, "X-Service-Token": TOKEN}
    reply = await site.http.request(method, f"/accelerator/v2/{path}", json=body, params=params, headers=headers)
    assert reply.is_success, reply.text
    return reply.json() if reply.content else None


async def attached(site, server):
    """What Nova would start the server with, once it can: each mdev's UUID, or function's address."""

    def shown(one):
        address = "{domain}:{bus}:{device}.{function}".format(**one["attach_handle_info"])
        return one["attach_handle_uuid"] if one["attach_handle_type"] == "MDEV" else address

    return sorted(map(shown, (await as_nova(site, "GET", "accelerator_requests", instance=server.uuid))["arqs"]))


async def claim_of(site, server):
    return next(
        (one for one in (await site.ledger.read()).claims.values() if server.uuid in one.spec.labels.values()), None
    )


async def claim_once(site, server, test):
    async def look():
        claim = await claim_of(site, server)
        return claim if claim and test(claim) else None

    return await until(look)


async def gone(site, server):
    async def look():
        return await claim_of(site, server) is None

    await until(look)


async def delete(site, server):
    await as_nova(site, "DELETE", "accelerator_requests", instance=server.uuid)
    await gone(site, server)
