"""The ledger's part of `partita openstack check`."""

import asyncio
from collections.abc import Collection, Mapping
from itertools import islice

from msgspec.structs import replace

from partita.core.accelerators import DeviceProfile
from partita.core.allocator.state import Setup
from partita.core.devices import Device
from partita.core.fleet import Fleet
from partita.core.offers import Shape
from partita.core.planning.cutting import shapes_on
from partita.core.planning.room import pool_of
from partita.openstack.checking.findings import DeviceProfileFitness, OpenStackFitness, some_of
from partita.openstack.groups import asked_by, wishes_of
from partita.openstack.naming import shapes_of
from partita.openstack.programs import programs_for
from partita.openstack.side import side_of
from partita.server.routing import ADMINS, Call, Query, Reply, route

_NODES_AT_A_TIME = 50

# Devices with one of these in common are alike for any group.
_Sort = tuple[Setup, Shape]


@route("GET", "/v1/openstack/fitness", {200: OpenStackFitness}, roles=ADMINS)
async def get_fitness(call: Call[Query, None]) -> Reply:
    """Whether the hardware in OpenStack's pools could serve each device profile, whatever is in use now."""
    fleet = await call.read()
    names, nodes = iter(list(fleet.nodes)), []
    samples: dict[_Sort, Device] = {}
    hosts: set[frozenset[_Sort]] = set()
    while some := list(islice(names, _NODES_AT_A_TIME)):
        for node in filter(None, map(fleet.nodes.get, some)):
            if devices := [device for device in node.devices.values() if pool_of(fleet, device)]:
                its = {
                    (device.shelves[0].setup, replace(shape, device=None, origin=None)): device
                    for device in devices
                    for shape in shapes_on(fleet, device, shapes_of)
                }
                nodes.append(node.name)
                hosts.add(frozenset(its))
                samples = its | samples
        await asyncio.sleep(0)
        fleet = await call.service.ledger.recent()
    profiles = []
    for profile in list(fleet.device_profiles.values()):
        profiles.append(_fitness(await call.service.ledger.recent(), profile, samples, hosts))
        await asyncio.sleep(0)
    cloud = side_of(call.service).cloud
    used = {"keystone_authtoken": cloud.has_keystone, "placement": cloud.placement, "nova": cloud.nova}
    services = [name for name, is_used in (used | {"glance": cloud.glance}).items() if is_used]
    return 200, OpenStackFitness(services, nodes, sorted({shape.resource_class for _, shape in samples}), profiles)


def _fitness(
    fleet: Fleet, profile: DeviceProfile, samples: Mapping[_Sort, Device], hosts: Collection[frozenset[_Sort]]
) -> DeviceProfileFitness:
    problems, warnings, serving = [], [], []
    for number, (group, wish) in enumerate(zip(profile.groups, wishes_of(fleet, profile), strict=True)):
        asked = asked_by(group)
        passing = {sort for sort in samples if asked.passes(sort[1])}
        serving.append(able := {sort for sort in passing if wish.accepts(samples[sort], sort[1])})
        program = ", ".join(f"{key}={value}" for key, value in group.items() if key.startswith("accel:"))
        if len(asked.resources) != 1:
            problems.append(f"group {number} has {len(asked.resources)} resource classes, and a provider has one")
        elif not passing:
            traits = [*sorted(asked.required), *(f"no {trait}" for trait in sorted(asked.forbidden))]
            what = " with ".join(filter(None, (*asked.resources, ", ".join(traits))))
            problems.append(f"group {number} asks for {what}, and no device in OpenStack's pools can be offered so")
        elif programs_for(fleet, group) == []:
            problems.append(f"group {number} has {program}, which no bitstream in the catalogue matches")
        elif not able:
            problems.append(f"group {number} has {program}, which no device with its class and traits can hold")
        elif decoys := sorted({f"{shape.profile} of {setup.model.name}" for setup, shape in passing - able}):
            warnings.append(
                f"group {number} also matches {some_of(decoys)}, which cannot hold {program}. Require the function's "
                "trait, or the region's with CUSTOM_PARTITA_PROGRAMMABLE, so that Nova never picks that"
            )
    if not problems and not any(all(able & host for able in serving) for host in hosts):
        problems.append("no one node has devices for all of its groups")
    return DeviceProfileFitness(profile.name, problems, warnings)
