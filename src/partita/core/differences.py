"""A whole-list report, checked and compared with what the ledger has, per device and per field."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import json
from msgspec.structs import astuple, replace

from partita.core.attributes import check_attributes, spell
from partita.core.catalogue import find_model
from partita.core.devices import Device, Node
from partita.core.errors import Invalid, UnknownModels, suggest
from partita.core.fleet import Fleet
from partita.core.inventory import DeviceReport, Foreign, Loaded, check_layouts

_encode = json.Encoder(order="deterministic").encode


class Difference(NamedTuple):
    # Devices that are new or have changed, with their models as digests.
    changed: list[DeviceReport]
    gone: list[Device]


def compare(fleet: Fleet, node: Node | None, reports: Sequence[DeviceReport]) -> Difference:
    known = node.devices if node else {}
    changed = list(_changed(fleet, known, reports))
    ids = {report.id for report in reports}
    return Difference(changed, [device for device_id, device in known.items() if device_id not in ids])


def differs(fleet: Fleet, node: Node, reports: Sequence[DeviceReport]) -> bool:
    return len(reports) != len(node.devices) or next(_changed(fleet, node.devices, reports), None) is not None


def _changed(fleet: Fleet, known: Mapping[str, Device], reports: Sequence[DeviceReport]) -> Iterator[DeviceReport]:
    ids: set[str] = set()
    names: set[str] = set()
    for i, report in enumerate(reports):
        for field, value, seen in (("id", report.id, ids), ("name", report.name, names)):
            if value in seen:
                raise Invalid(f"two devices have the {field} {value!r}", ("devices", i, field))
            seen.add(value)
        if report.model not in fleet.models:
            if (model := find_model(fleet, report.model)) is None:
                raise _unknown_models(fleet, reports, i)
            report = replace(report, model=model.digest)
        if len(report.loaded) > 1 or len(report.foreign) > 1:
            report = replace(
                report, loaded=(*sorted(report.loaded, key=_encode),), foreign=(*sorted(report.foreign, key=_encode),)
            )
        # As JSON, because Python takes `true` for 1.
        old = known[report.id].whole_report() if report.id in known else None
        if old is None or old != report or _encode(old.attributes) != _encode(report.attributes):
            check_attributes(report.attributes, ("devices", i, "attributes"))
            check_layouts(fleet.models[report.model], report.layouts or (), ("devices", i, "layouts"))
            yield report


def _unknown_models(fleet: Fleet, reports: Sequence[DeviceReport], first: int) -> UnknownModels:
    unknown = {report.model: None for report in reports if find_model(fleet, report.model) is None}
    name = reports[first].model
    problem = f"unknown model {name!r}.{suggest(name, fleet.newest_models)}"
    return UnknownModels(problem, ("devices", first, "model"), list(unknown))


def changed_fields(fleet: Fleet, device: Device, new: DeviceReport) -> Iterator[str]:
    """Each as `field: old -> new`."""
    for field, before, after in zip(new.__struct_fields__, astuple(device.whole_report()), astuple(new), strict=True):
        if field == "attributes":
            unsure = [key for key, now in after.items() if type(now) is not str or before.get(key) != now]
            for key in sorted([*unsure, *before.keys() - after.keys()]):
                was, now = before.get(key), after.get(key)
                if was != now or type(was) is not type(now) or (type(was) is list and _encode(was) != _encode(now)):
                    yield f"{key}: {_spell(was)} -> {_spell(now)}"
        elif before != after:
            if field == "model":
                before, after = (f"{fleet.models[digest].name} ({digest})" for digest in (before, after))
            yield f"{field}: {_spell(before)} -> {_spell(after)}"


def _spell(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, Loaded | Foreign):
        place = value.profile if value.start is None else f"{value.profile} at slot {value.start}"
        return f"{value.bitstream} in {place}" if isinstance(value, Loaded) else place
    return spell(value) if isinstance(value, str | int | float | list) else "none"
