"""What a selector can ask of a device: its attributes and capacities, typed as Kubernetes wants them."""

import re
from collections.abc import Mapping
from math import ceil
from typing import Any, NamedTuple

from partita.core.attributes import Value, quantity
from partita.core.devices import Device
from partita.kubernetes.slices.names import digest
from partita.kubernetes.slices.parts import Part, Shape

_MOST, _NAME_LENGTH, _STRING_BYTES = 32, 32, 64
_SHARED = {"pcie_root": "resource.kubernetes.io/pcieRoot", "pci_address": "resource.kubernetes.io/pciBusID"}
# These are the last to be left out.
_FIRST = ("memory", "numa", *_SHARED, "product")
# A selector that reads an attribute that one device lacks stops the scheduling of its pod, so all have these.
_TEXTS = ("card", "kind", "model", "vendor", "profile", "layout", "function", "bitstream", "use")
PLACE = ("start", "size", "instance", "unit")
_VERSION = re.compile(r"v?([0-9]{1,9})\.([0-9]{1,9})(?:\.([0-9]{1,9}))?")

Typed = dict[str, Any]


class Description(NamedTuple):
    attributes: dict[str, Typed]
    capacity: dict[str, Typed]
    # By attribute: why.
    left_out: dict[str, str]
    # If not, a device may have any attribute that is not here.
    is_complete: bool = True


def blank() -> Description:
    return Description({key: {"string": ""} for key in _TEXTS} | {"raw": {"bool": False}}, {}, {})


def outline(shape: Shape | None) -> Description:
    """What is known of a shape on whatever card, or with None of any device."""
    texts = {"profile": shape.profile, "bitstream": shape.bitstream, "function": shape.function} if shape else {}
    return Description({key: {"string": _short(text or "")} for key, text in texts.items()}, {}, {}, is_complete=False)


def describe(device: Device, shape: Shape) -> Description:
    """What the parts of a shape have in common."""
    model, profile = device.model, device.model.profiles[shape.profile]
    values: dict[str, Value] = {**model.attributes, **device.own_attributes(), **profile.attributes}
    texts = (
        *(device.report.name, model.kind, model.name, str(values.pop("vendor", ""))),
        *(shape.profile, profile.layout, shape.function or "", shape.bitstream or "", profile.uses[0]),
    )
    attributes: dict[str, Typed] = {key: {"string": _short(text)} for key, text in zip(_TEXTS, texts, strict=True)}
    attributes["raw"] = {"bool": shape.function is None and model.is_raw(shape.profile)}
    found = Description(attributes, {}, {})
    room = _MOST - len(attributes) - (2 if shape.positioned else 1) - (shape.function is not None)
    # A key that needs no respelling keeps its name.
    for key in sorted(values, key=lambda key: (key not in _FIRST, _spelt(key) != key, key)):
        name, typed = _SHARED.get(key) or _spelt(key), _typed(values[key])
        if isinstance(typed, str):
            found.left_out[key] = typed
        elif key not in _SHARED and len(name) > _NAME_LENGTH:
            found.left_out[key] = f"its name is longer than {_NAME_LENGTH} characters"
        elif name in attributes or name in found.capacity or name in PLACE:
            found.left_out[key] = f"the name {name} is taken"
        elif not room:
            found.left_out[key] = f"a device has at most {_MOST} attributes and capacities"
        else:
            if key == "memory" and typed.get("int", -1) >= 0:
                typed = {"value": _bytes(typed["int"])}
            (found.capacity if "value" in typed else attributes)[name] = typed
            room -= 1
    return found


def placed(common: Mapping[str, Typed], part: Part) -> dict[str, Typed]:
    place = {"instance": part.number}
    if part.partition.start is not None:
        place = {"start": part.number, "size": part.partition.size}
    if part.unit is not None:
        place["unit"] = part.unit
    return {**common, **{key: {"int": n} for key, n in place.items()}}


def _spelt(key: str) -> str:
    name = re.sub("[^A-Za-z0-9_]", "_", key)
    return f"_{name}" if name[0].isdigit() else name


def _short(text: str) -> str:
    """Different texts stay different, as `matchAttribute` needs."""
    if len(encoded := text.encode()) <= _STRING_BYTES:
        return text
    return f"{encoded[: _STRING_BYTES - 9].decode(errors='ignore')}-{digest(text)}"


def _typed(value: Value) -> Typed | str:
    """Or why Kubernetes has no type for it."""
    if isinstance(value, list):
        return "Kubernetes has no lists"
    if isinstance(value, bool):
        return {"bool": value}
    if isinstance(value, int):
        return {"int": value} if -(2**63) <= value < 2**63 else "it does not fit in 64 bits"
    if isinstance(value, float):
        return {"string": str(value)}
    if match := _VERSION.fullmatch(value):
        return {"version": ".".join(str(int(number or 0)) for number in match.groups())}
    if value[-1:].isalpha() and (size := quantity(value)) is not None and size >= 1 and size < 2**63 - 1:
        return {"value": _bytes(ceil(size)) if value.endswith("i") else amount(ceil(size))}
    return {"string": value} if len(value.encode()) <= _STRING_BYTES else f"it is longer than {_STRING_BYTES} bytes"


def amount(n: int) -> str:
    """As the API server spells it, so that a slice reads back as it was written."""
    return _scaled(n, 1000, ("", *"kMGTPE"))


def _bytes(n: int) -> str:
    return amount(n) if n % 1024 else _scaled(n, 1024, ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"))


def _scaled(n: int, base: int, suffixes: tuple[str, ...]) -> str:
    power = 0
    while n and n % base == 0:
        n, power = n // base, power + 1
    return f"{n}{suffixes[power]}"
