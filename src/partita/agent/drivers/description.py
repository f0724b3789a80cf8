"""From a card to what the agent reports of it."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from partita.agent.drivers.binding import on_vfio
from partita.agent.drivers.family import Card, Family, Sheet
from partita.agent.drivers.interface import DriverError, Found, Present, reportable
from partita.agent.drivers.products import product_name
from partita.agent.drivers.whole import LENT, WHOLE
from partita.core.attributes import Attributes, check_attributes
from partita.core.errors import Invalid
from partita.core.inventory import DeviceReport, Foreign, Health
from partita.core.model import Model, check_model

log = logging.getLogger(__name__)


class Label(NamedTuple):
    id: str
    name: str
    serial: str | None


class Described(NamedTuple):
    found: Found
    # By profile.
    builders: dict[str, Family]


class _Kept(Struct):
    """The last description that was made with the card's own driver at hand."""

    model: Model
    attributes: Attributes
    builders: dict[str, str]


def describe(card: Card, label: Label, families: Sequence[Family]) -> Described:
    """A card that cannot be read has failed, and keeps the model that it had."""
    kept = card.notes.get("description", _Kept)
    try:
        if kept and card.notes.get(LENT, bool):
            if any(map(on_vfio, card.functions)) or not card.functions[0].driver:
                return _as_before(card, label, families, kept, None, (Present(WHOLE, WHOLE, use="vm"),))
            # It was plugged in anew, or bound by hand.
            card.notes.drop(LENT)
        sheet = _blank(card)
        for family in families:
            family.survey(card, sheet)
        found = _found(card, label, sheet)
        if sheet.fault and kept:
            failed = _as_before(card, label, families, kept, sheet.fault, found.partitions)
            return failed._replace(found=msgspec.structs.replace(failed.found, host_use=found.host_use))
    except Exception as error:
        if not isinstance(error, DriverError):
            log.debug("a driver failed", exc_info=error)
        return unreadable(card, label, families, str(error) or type(error).__name__)
    builders = {profile: _name(family) for profile, family in sheet.builders.items()}
    if (now := _Kept(found.model, sheet.attributes, builders)) != kept:
        card.notes.put("description", now, lasting=True)
    return Described(found, sheet.builders)


def unreadable(card: Card, label: Label, families: Sequence[Family], cause: str) -> Described:
    blank = _blank(card)
    model = Model(blank.name, card.kind, blank.model_attributes)
    kept = card.notes.get("description", _Kept) or _Kept(model, blank.attributes, {})
    return _as_before(card, label, families, kept, f"cannot be read: {cause}", ())


def _name(family: Family) -> str:
    return type(family).__name__


def _blank(card: Card) -> Sheet:
    if (main := card.pci) is None:
        return Sheet(card.path.name)
    sheet = Sheet(f"{main.vendor_name}-{main.device:04x}" if main.pci_id else card.kind)
    of_model = {"vendor": main.vendor_name, "pci_id": main.pci_id, "product": product_name(main)}
    sheet.model_attributes = {key: value for key, value in of_model.items() if value is not None}
    own = {"pci_address": main.address, "numa": main.numa, "pcie_root": next(iter(main.route), None)}
    # For consumers that attach one function, or choose its driver themselves.
    own["pci_functions"] = len(card.functions) if card.functions[1:] else None
    own["vfio_driver"] = card.options.get("vfio_driver")
    sheet.attributes = {key: value for key, value in own.items() if value is not None}
    return sheet


def _found(card: Card, label: Label, sheet: Sheet) -> Found:
    model = Model(sheet.name, card.kind, sheet.model_attributes, sheet.slots, sheet.counters, sheet.profiles)
    paused = sheet.paused or (None if sheet.profiles else "its driver offers nothing of it")
    report = DeviceReport(
        label.id,
        label.name,
        model.digest,
        sheet.attributes,
        "failed" if sheet.fault else "ok",
        _cut(sheet.fault),
        label.serial,
        layout=sheet.layout,
        loaded=tuple(sheet.loaded),
        paused=_cut(paused),
        remarks=tuple(reportable(remark) for remark in dict.fromkeys(sheet.remarks))[:16],
    )
    held = tuple(sheet.partitions)
    # The server would refuse the node's whole report for one card's mistake.
    try:
        foreign = [Foreign(p.profile, p.start, p.instance, p.handle, p.use, p.function, p.unit, p.owner) for p in held]
        sent = msgspec.json.encode((model, msgspec.structs.replace(report, foreign=tuple(foreign))))
        msgspec.json.decode(sent, type=tuple[Model, DeviceReport])
        check_model(model)
        check_attributes(report.attributes, ("attributes",))
    except (msgspec.ValidationError, Invalid) as error:
        raise DriverError(f"its driver describes it wrongly: {error}") from None
    return Found(report, model, *_pci(card), held, _cut(sheet.host_use), sheet.metrics)


def _as_before(
    card: Card, label: Label, families: Sequence[Family], kept: _Kept, fault: str | None, held: tuple[Present, ...]
) -> Described:
    health: Health = "failed" if fault else "ok"
    attributes = kept.attributes | _blank(card).attributes
    report = DeviceReport(label.id, label.name, kept.model.digest, attributes, health, _cut(fault), label.serial)
    by_name = {_name(family): family for family in families}
    builders = {profile: by_name[name] for profile, name in kept.builders.items() if name in by_name}
    return Described(Found(report, kept.model, *_pci(card), held), builders)


def _pci(card: Card) -> tuple[str | None, str | None]:
    return (card.pci.address, card.pci.pci_id) if card.pci else (None, None)


def _cut(text: str | None) -> str | None:
    return text and reportable(text)
