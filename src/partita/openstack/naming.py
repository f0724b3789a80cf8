"""The resource classes, traits and provider names under which Nova sees a device."""

import logging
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
from partita.openstack.shapes import OURS, LeftOut, Repertoire
from partita.openstack.spelling import fingerprint, standard

__all__ = ["NAMING", "OURS", "LeftOut", "left_out", "provider_for", "repertoire_of", "shapes_of", "standard"]

_LONGEST_LABEL = 200

log = logging.getLogger(__name__)


# A setup is replaced whenever the bitstreams for its regions change.
@lru_cache(maxsize=1024)
def _repertoire(setup: Setup, facts: Facts) -> Repertoire:
    return Repertoire(Card(setup.model, facts), setup)


def repertoire_of(device: Device) -> Repertoire:
    """Like cards share one."""
    return _repertoire(device.shelves[0].setup, facts_of(device))


@lru_cache(maxsize=4096)
def _only_of(repertoire: Repertoire, device_id: str) -> list[Shape]:
    return [replace(shape, device=device_id) for shape in repertoire.shapes]


def shapes_of(fleet: Fleet, device: Device) -> list[Shape]:
    """The usual one first."""
    repertoire, pool = repertoire_of(device), pool_of(fleet, device)
    if pool:
        _log_left_out(repertoire)
    return list(_only_of(repertoire, device.report.id) if pool and pool.providers == "device" else repertoire.shapes)


def left_out(fleet: Fleet, device: Device) -> list[LeftOut]:
    """What a native claim could have of the device, and Nova cannot."""
    return list(repertoire_of(device).left_out)


@lru_cache(maxsize=1024)
def _log_left_out(repertoire: Repertoire) -> None:
    for why, profiles in repertoire.left_out_by_cause().items():
        _log_once(f"OpenStack's offers for {repertoire.card.model.name} leave out {', '.join(profiles)}: {why}")


@lru_cache(maxsize=4096)
def _log_once(line: str) -> None:
    log.warning("%s", line)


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
