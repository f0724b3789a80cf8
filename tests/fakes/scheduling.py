"""Nova's steps on a Site with no Placement: look up, pick a provider, bind."""

import uuid

from partita.core.accelerators import DeviceProfile
from partita.core.planning.offering import standings
from partita.openstack import requests
from partita.openstack.groups import asked_by
from partita.openstack.handles import handle_of
from support import until


def group(resource_class, *traits, **accel):
    required = {f"trait:{trait}": "required" for trait in traits}
    return {f"resources:{resource_class}": "1", **required, **{f"accel:{key}": value for key, value in accel.items()}}


async def add_pool(site, **fields):
    reply = await site.http.post("/v1/pools", json={"name": "cloud", "consumer": "openstack", **fields})
    assert reply.status_code == 201, reply.text


async def add_profile(site, name, *groups):
    def command(fleet, context):
        fleet.device_profiles.put(name, DeviceProfile(name, context.new_id(), groups, context.now))
        fleet.record(context, "device-profile-added", name)

    await site.ledger.write("test", command)


async def boot(site, its_group, node="host"):
    """The server's requests, once they are bound."""
    side, name, server = site.openstack.side, uuid.uuid4().hex, str(uuid.uuid4())
    await add_profile(site, name, its_group)
    await side.look_ups.prepare(name, "nova")
    fleet = await site.ledger.read()
    provider = next(
        one.provider.uuid
        for one in standings(fleet, node).values()
        if asked_by(its_group).passes(one.provider.shape) and fleet.offers.by("free", one.provider.uuid)
    )
    made = await site.ledger.write("nova", lambda f, c: requests.create(f, c, f.device_profiles[name], "p"))
    bindings = [requests.Binding(one.uuid, node, provider, server) for one in made]
    await side.bind(lambda command: site.ledger.write("nova", command), bindings)

    async def bound():
        fleet = await site.ledger.read()
        now = [fleet.requests[one.uuid] for one in made]
        return all(fleet.claims[one.claim].state == "ready" for one in now) and now

    return await until(bound)


async def handles(site, bound):
    fleet = await site.ledger.read()
    return [handle_of(fleet, one, fleet.claims[one.claim].grants[0]) for one in bound]


async def delete(site, bound):
    await site.ledger.write("nova", lambda f, c: requests.delete(f, c, [one.uuid for one in bound]))
    await until(lambda: not any(one.claim in site.ledger.peek().claims for one in bound))
