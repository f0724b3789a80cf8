"""The resource classes, traits and provider names under which Nova sees a device."""

import hashlib
import re
import uuid

from msgspec import json

from partita.core.devices import Device, Node
from partita.core.fleet import Fleet
from partita.core.offers import Provider, Shape
from partita.core.planning.offering import Naming
from partita.core.planning.room import pool_of

# On every provider of Partita's, so that it finds them again after a restore.
OURS = "CUSTOM_PARTITA"


def standard(text: str) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", text.upper()).strip("_")


def shapes_of(fleet: Fleet, device: Device) -> list[Shape]:
    """The usual one first."""
    model, pool = device.model, pool_of(fleet, device)
    only = device.report.id if pool and pool.providers == "device" else None
    shapes = []
    for name, profile in device.shelves[0].setup.allowed.items():
        if "vm" in profile.uses:
            its_class = "FPGA" if model.kind == "fpga" else "PGPU" if model.sizes[name][0] == 1 else "VGPU"
            shapes.append(Shape(its_class, (OURS, f"CUSTOM_PARTITA_PROFILE_{standard(name)}"), name, device=only))
    return shapes


def provider_for(fleet: Fleet, node: Node, shape: Shape) -> Provider:
    label = f"{node.name}_{shape.profile}_{hashlib.sha256(json.encode(shape)).hexdigest()[:8]}"
    return Provider(str(uuid.uuid3(uuid.NAMESPACE_DNS, label)), label, node.name, shape)


NAMING = Naming(shapes_of, provider_for)
