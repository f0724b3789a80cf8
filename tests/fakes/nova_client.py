"""Speaks to a `Site`'s accelerator API as Nova does."""

import json
import uuid
from contextlib import asynccontextmanager

import httpx

from support import TOKEN, Site, until

FLEET = """
models:
  - name: two-type-gpu
    kind: gpu
    attributes: {pci_id: "10de:1eb8"}
    profiles:
      type-a: {layout: a, max: 2}
      type-b: {layout: b, max: 4}
  - name: two-slot-fpga
    kind: fpga
    slots: 2
    profiles:
      half: {size: 1, starts: [0, 1], region: half}
nodes:
  - name: host
    devices:
      - {model: two-type-gpu, pool: nova}
      - {model: two-slot-fpga, pool: nova}
      - {model: two-type-gpu}
"""
TYPE_A = {"resources:VGPU": "1", "trait:CUSTOM_PARTITA_PROFILE_TYPE_A": "required"}
TYPE_B = {"resources:VGPU": "1", "trait:CUSTOM_PARTITA_PROFILE_TYPE_B": "required"}
REGION = {"resources:FPGA": "1", "trait:CUSTOM_PARTITA_PROFILE_HALF": "required"}
ARQS = "/accelerator_requests"


def new_uuid():
    return str(uuid.uuid4())


def fault(reply, status):
    assert reply.status_code == status, reply.text
    return json.loads(reply.json()["error_message"])["faultstring"]


def steps(provider, instance, host="host", **more):
    fields = {"hostname": host, "device_rp_uuid": provider, "instance_uuid": instance, **more}
    return [{"op": "add", "path": f"/{name}", "value": value} for name, value in fields.items()]


class Caller:
    def __init__(self, site, http, token, service_token=None):
        self.site, self._http = site, http
        self._headers = {"X-Auth-Token": token} | ({"X-Service-Token": service_token} if service_token else {})

    def using(self, token, service_token=None):
        return Caller(self.site, self._http, token, service_token)

    async def send(self, method, path, body=None, version=None, headers=(), content=None, **params):
        headers = self._headers | dict(headers) | ({"OpenStack-API-Version": version} if version else {})
        return await self._http.request(
            method, path, json=body, content=content, params=params or None, headers=headers
        )

    async def call(self, method, path, body=None, **more):
        reply = await self.send(method, path, body, **more)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    async def add_profile(self, name, *groups, **more):
        return await self.call("POST", "/device_profiles", [{"name": name, "groups": groups, **more}])

    async def create(self, profile):
        return [one["uuid"] for one in (await self.call("POST", ARQS, {"device_profile_name": profile}))["arqs"]]

    async def offered(self, group):
        """A provider that Placement would choose, if there is one."""
        fleet = await self.site.ledger.read()
        traits = {key.removeprefix("trait:") for key in group if key.startswith("trait:")}
        its = (uuid for uuid, one in fleet.providers.items() if traits <= set(one.shape.traits))
        return next((uuid for uuid in its if fleet.offers.by("free", uuid)), None)

    async def schedule(self, profile):
        [found] = (await self.call("GET", "/device_profiles", name=profile))["device_profiles"]
        return await self.offered(found["groups"][0])

    async def boot(self, profile):
        """The server, and its requests."""
        provider, server, arqs = await self.schedule(profile), new_uuid(), await self.create(profile)
        await self.call("PATCH", ARQS, {arq: steps(provider, server) for arq in arqs})
        return server, arqs

    async def becomes(self, arq, **fields):
        async def look():
            now = await self.call("GET", f"{ARQS}/{arq}")
            return now if fields.items() <= now.items() else None

        return await until(look)


@asynccontextmanager
async def nova_of(folder, token=TOKEN, service_token=TOKEN, **options):
    async with (
        Site(folder, FLEET, **options) as site,
        httpx.AsyncClient(base_url=f"{site.url}/accelerator/v2", timeout=60, trust_env=False, verify=False) as http,
    ):
        (await site.http.post("/v1/pools", json={"name": "nova", "consumer": "openstack"})).raise_for_status()
        await until(lambda: site.ledger.peek().offers)
        yield Caller(site, http, token, service_token)
