"""The resource classes, traits and provider names under which Nova sees a device."""

import re
import uuid
from collections.abc import Iterator
from functools import lru_cache
from itertools import count

from msgspec import json
from msgspec.structs import replace

from partita.core.allocator.state import Setup
from partita.core.devices import Device, Node
from partita.core.fleet import Fleet
from partita.core.offers import Provider, Shape
from partita.core.planning.offering import Naming
from partita.core.planning.room import pool_of
from partita.openstack.cards import Card, Facts, facts_of
from partita.openstack.shapes import OURS, Catalogue, LeftOut
from partita.openstack.spelling import fingerprint, standard

__all__ = ["NAMING", "OURS", "LeftOut", "left_out", "provider_for", "shapes_of", "standard"]

_LONGEST_LABEL = 200


# A setup is replaced whenever the bitstreams for its regions change.
@lru_cache(maxsize=1024)
def _catalogue(setup: Setup, facts: Facts) -> Catalogue:
    return Catalogue(Card(setup.model, facts), setup)


@lru_cache(maxsize=4096)
def _only_of(catalogue: Catalogue, device_id: str) -> list[Shape]:
    return [replace(shape, device=device_id) for shape in catalogue.shapes]


def shapes_of(fleet: Fleet, device: Device) -> list[Shape]:
    """The usual one first."""
    catalogue, pool = _catalogue(device.shelves[0].setup, facts_of(device)), pool_of(fleet, device)
    return list(_only_of(catalogue, device.report.id) if pool and pool.providers == "device" else catalogue.shapes)


def left_out(fleet: Fleet, device: Device) -> list[LeftOut]:
    """What a native claim could have of the device, and Nova cannot."""
    return list(_catalogue(device.shelves[0].setup, facts_of(device)).left_out)


def provider_for(fleet: Fleet, node: Node, shape: Shape) -> Provider:
    named = ((str(uuid.uuid3(uuid.NAMESPACE_DNS, label)), label) for label in _labels(fleet, node, shape))
    its_uuid, label = next(
        one for one in named if one[0] not in fleet.providers and not fleet.providers.by("label", one[1])
    )
    return Provider(its_uuid, label, node.name, shape)


def _labels(fleet: Fleet, node: Node, shape: Shape) -> Iterator[str]:
    place = None
    if device := node.devices.get(shape.device or ""):
        address = device.attribute("pci_address")
        place = str(address or device.report.name)
        is_first = all(one.shape.device != shape.device for one in fleet.providers.by("node", node.name))
        cyborgs = f"{node.name}_{address}"
        if address and is_first and cyborgs == _legible(cyborgs)[:_LONGEST_LABEL]:
            yield cyborgs
    stem = _legible("_".join(filter(None, (node.name, place, shape.profile, shape.function))))[: _LONGEST_LABEL - 9]
    for attempt in count():
        yield f"{stem}_{fingerprint(json.encode((node.name, shape, attempt)).decode())}"


def _legible(text: str) -> str:
    """Placement's database may hold only some of Unicode."""
    return re.sub(r"[^!-~]+", "-", text)


NAMING = Naming(shapes_of, provider_for)
