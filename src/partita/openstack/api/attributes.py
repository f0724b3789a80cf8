"""A deployable's attributes: the class and traits under which it is offered, and an operator's notes."""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct

from partita.core.accelerators import Attribute
from partita.core.changes import Context
from partita.core.errors import InUse, Invalid, NotFound
from partita.core.fleet import Fleet
from partita.core.names import Text, Word
from partita.formats.typed import convert, quoted
from partita.openstack.api.callers import ADMINS, MANAGERS
from partita.openstack.api.calls import Call, Shown, operation, times, uuid_in
from partita.openstack.api.cards import Card, cards, number_in, numbered
from partita.server.routing import Query, Reply

MOST_NOTES = 256


class NewAttribute(Struct):
    # OpenStack's client sends it as text.
    deployable_id: Annotated[int, Meta(ge=0, lt=2**62)] | Word
    key: Word
    value: Text


class Wanted(Query, frozen=True):
    deployable_id: int | None = None
    key: str = ""


def attributes_of(fleet: Fleet, card: Card) -> list[Attribute]:
    """Those that follow from its offers were never created."""
    derived = {}
    if provider := card.offered(fleet)[0]:
        derived = {"rc": provider.shape.resource_class} | {f"trait{n}": t for n, t in enumerate(provider.shape.traits)}
    notes = sorted(fleet.attributes.by("deployable", card.number), key=lambda one: (one.created, one.uuid))
    return [Attribute(card.uuid_of(f"attribute {k}"), card.number, k, v, 0) for k, v in derived.items()] + notes


@operation("GET", "attributes", rule=MANAGERS, query=Wanted)
async def get_all(call: Call[Wanted, None]) -> Reply:
    def show(fleet: Fleet, card: Card) -> list[Shown]:
        return [_shown(call, one) for one in attributes_of(fleet, card) if call.query.key in ("", one.key)]

    wanted = [card for card in cards(await call.read()) if call.query.deployable_id in (None, card.number)]
    return 200, {"attributes": await call.each(wanted, show)}


@operation("GET", "attributes/{}", rule=MANAGERS)
async def get_one(call: Call[Query, None]) -> Reply:
    return 200, _shown(call, _found(await call.read(), uuid_in(call.name)))


@operation("POST", "attributes", rule=ADMINS, body=dict[str, Any])
async def create(call: Call[Query, dict[str, Any]]) -> Reply:
    # openstacksdk wraps it.
    new = convert(call.body.get("attribute", call.body), NewAttribute)
    if not re.fullmatch(r"[0-9]{1,19}", number := str(new.deployable_id)):
        raise Invalid(f"expected a deployable's device_id, which is a number, not {quoted(number)}", ("deployable_id",))

    def command(fleet: Fleet, context: Context) -> Attribute:
        if (card := numbered(fleet, int(number))) is None:
            raise NotFound(f"There is no deployable whose device_id is {number}.")
        if len(fleet.attributes.by("deployable", card.number)) >= MOST_NOTES:
            raise InUse(f"The deployable is at its limit of {MOST_NOTES} attributes.")
        note = Attribute(context.new_id(), card.number, new.key, new.value, context.now)
        fleet.attributes.put(note.uuid, note)
        fleet.record(context, "attribute-added", note.key, card.device.node.name, card.device.report.name)
        return note

    return 201, _shown(call, await call.write(command))


@operation("DELETE", "attributes/{}", rule=ADMINS)
async def delete(call: Call[Query, None]) -> Reply:
    uuid = uuid_in(call.name)

    def command(fleet: Fleet, context: Context) -> None:
        attribute = _found(fleet, uuid)
        if uuid not in fleet.attributes:
            raise InUse(f"The attribute {attribute.key} follows from the device's offers, and cannot be deleted.")
        fleet.attributes.put(uuid, None)
        fleet.record(context, "attribute-deleted", f"{attribute.key}, of the deployable {attribute.deployable_id}")

    await call.write(command)
    return 204, None


def _found(fleet: Fleet, uuid: str) -> Attribute:
    if uuid in fleet.attributes:
        return fleet.attributes[uuid]
    card = numbered(fleet, number_in(uuid))
    for one in attributes_of(fleet, card) if card else ():
        if one.uuid == uuid:
            return one
    raise NotFound(f"There is no attribute {uuid}.")


def _shown(call: Call[Any, Any], attribute: Attribute) -> Shown:
    return {
        "uuid": attribute.uuid,
        "deployable_id": attribute.deployable_id,
        "key": attribute.key,
        "value": attribute.value,
        **times(attribute.created or None),
        "links": call.links("attributes", attribute.uuid),
    }
