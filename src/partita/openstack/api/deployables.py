"""Deployables, and programming one."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, json

from partita.core.errors import NotFound
from partita.core.fleet import Fleet
from partita.core.names import Word
from partita.core.pinning import Preload
from partita.openstack.api.attributes import attributes_of
from partita.openstack.api.callers import ADMINS, MANAGERS
from partita.openstack.api.calls import Call, Shown, operation, times, uuid_in
from partita.openstack.api.cards import Card, card_of, cards
from partita.openstack.api.filters import Filtered, filtered
from partita.openstack.programs import GLANCE_ID
from partita.server.routes import pinning
from partita.server.routes.claims import ClaimQuery
from partita.server.routing import Query, Reply

_FIELDS = ("uuid", "name", "device_id", "num_accelerators", "rp_uuid", "driver_name", "bitstream_id")


class Image(Struct):
    image_uuid: Word


class Step(Struct):
    op: Literal["add", "replace"]
    path: Word
    value: Annotated[list[Image], Meta(min_length=1, max_length=1)]


Patch = Annotated[list[Step], Meta(min_length=1, max_length=1)]


@operation("GET", "deployables", rule=MANAGERS, query=Filtered)
async def get_all(call: Call[Filtered, None]) -> Reply:
    shown = await call.each([*cards(await call.read())], lambda fleet, card: [_shown(call, fleet, card)])
    return 200, {"deployables": filtered(shown, call.query, _FIELDS)}


@operation("GET", "deployables/{}", rule=MANAGERS)
async def get_one(call: Call[Query, None]) -> Reply:
    fleet = await call.read()
    return 200, _shown(call, fleet, card_of(fleet, "deployable", uuid_in(call.name)))


# openstacksdk gives the UUID twice.
@operation("PATCH", "deployables/{}/program", "deployables/{}/program/{}", rule=ADMINS, body=Patch)
async def program(call: Call[Query, list[Step]]) -> Reply:
    """A preload, so it takes only a region that is not in use."""
    uuid, image = uuid_in(call.name), uuid_in(call.body[0].value[0].image_uuid, "image_uuid")
    await call.side.await_images([{"accel:bitstream_id": image}])
    fleet = await call.read()
    device = card_of(fleet, "deployable", uuid).device
    name = min((name for name, one in fleet.bitstreams.items() if one.properties.get(GLANCE_ID) == image), default=None)
    if name is None:
        raise NotFound(f"No bitstream in the catalogue is the Glance image {image}.")
    preload: Call[Any, Any] = call
    where, query = Preload(device.node.name, device.report.id), ClaimQuery(wait=call.side.settings.bind_seconds)
    status, _ = await pinning.preload.handler(replace(preload, name=name, query=query, body=where))
    fleet = await call.read()
    return 202 if status == 202 else 200, _shown(call, fleet, card_of(fleet, "deployable", uuid))


def _shown(call: Call[Any, Any], fleet: Fleet, card: Card) -> Shown:
    device, uuid, (provider, units) = card.device, card.uuid_of("deployable"), card.offered(fleet)
    loaded = filter(None, (fleet.bitstreams.in_region(device.model, one) for one in device.report.loaded))
    bookmark = {"href": f"{call.base}/deployables/{uuid}", "rel": "bookmark"}
    return {
        "uuid": uuid,
        "name": f"{device.node.name}_{device.report.name}",
        "device_id": card.number,
        "parent_id": None,
        "root_id": None,
        "num_accelerators": units,
        "rp_uuid": provider.uuid if provider else None,
        "driver_name": "partita",
        "bitstream_id": next(filter(None, (one.properties.get(GLANCE_ID) for one in loaded)), None),
        "attributes_list": json.encode([{one.key: one.value} for one in attributes_of(fleet, card)]).decode(),
        **times(None),
        "links": [*call.links("deployables", uuid), bookmark],
    }
