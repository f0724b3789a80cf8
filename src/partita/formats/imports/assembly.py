"""Cards into a fleet: one model for like cards, and each attribute where it has to be written only once."""

import dataclasses
import re
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from partita.core.attributes import Attributes, Value
from partita.core.errors import Invalid
from partita.core.inventory import DeviceReport
from partita.core.model import Bitstream, Model, check_model
from partita.formats.builtin import builtin_models
from partita.formats.fleet_spec import FleetSpec
from partita.formats.imports.cards import Card, Shape
from partita.formats.imports.shapes import Names, shape_of
from partita.formats.omissions import Omissions
from partita.formats.typed import convert

# These stay with the device even if it is the only one of its model.
_OF_ONE_CARD = re.compile(r"uuid|index|minor|serial|pcie?[-_]?(?:bus|root|addr)|numa", re.IGNORECASE)


def assemble(
    nodes: Iterable[str], cards: Iterable[Card], bitstreams: dict[str, Bitstream], omissions: Omissions
) -> FleetSpec:
    alike: dict[str, list[tuple[Card, Shape]]] = {}
    for card in cards:
        if (possible := _without_the_impossible(card, omissions)).parts:
            shape = card.shape or shape_of(possible)
            alike.setdefault(shape.model.digest, []).append((card, shape))
    models: dict[str, Model] = {}
    devices: dict[str, list[DeviceReport]] = {node: [] for node in nodes}
    names = Names({group[0][1].model.name for group in alike.values()}, builtin_models())
    for group in alike.values():
        try:
            model = _model([shape for _, shape in group], names)
        except Invalid as error:
            omissions.refused += [f"the card {card.node}/{card.name}: {error}" for card, _ in group]
            continue
        for card, shape in group:
            try:
                attributes = convert(_own_attributes(shape, model), Attributes, ("attributes",))
            except Invalid as error:
                omissions.refused.append(f"the card {card.node}/{card.name}: {error}")
                continue
            models[model.digest] = model
            devices[card.node].append(replace(shape.device, name=card.name, model=model.digest, attributes=attributes))
    return FleetSpec(models, bitstreams, {node: _told_apart(its) for node, its in devices.items()})


def _without_the_impossible(card: Card, omissions: Omissions) -> Card:
    parts = []
    for part in card.parts:
        if short := next((c for c, amount in part.consumes.items() if amount > card.totals[c]), None):
            why = f"it takes more of {short[1]} than {short[0]} has, so it can never be allocated"
            omissions.refused.append(f"the device {part.name} of {card.node}: {why}")
        else:
            parts.append(part)
    return dataclasses.replace(card, parts=parts)


def _model(shapes: Sequence[Shape], names: Names) -> Model:
    bare = shapes[0].model
    if bare is builtin_models().get(bare.name):
        return bare
    of_profile = {}
    for name, profile in bare.profiles.items():
        common = _common([part.attributes for shape in shapes for part in shape.parts[name].values()])
        of_profile[name] = {key: value for key, value in common.items() if not _OF_ONE_CARD.search(key)}
        of_profile[name] |= profile.attributes
    shared = _common(list(of_profile.values()))
    profiles = {
        name: replace(profile, attributes={key: value for key, value in of_profile[name].items() if key not in shared})
        for name, profile in bare.profiles.items()
    }
    model = msgspec.json.decode(msgspec.json.encode(replace(bare, attributes=shared, profiles=profiles)))
    check_model(checked := convert(model, Model))
    return replace(checked, name=names.free(bare.name))


def _common(several: Sequence[Attributes]) -> Attributes:
    # By repr, since true equals 1.
    return {k: v for k, v in several[0].items() if all(k in one and repr(one[k]) == repr(v) for one in several)}


def _own_attributes(shape: Shape, model: Model) -> Attributes:
    """A partition has no attributes of its own, so the device has them, as PROFILE/START/NAME."""
    found: dict[str, list[tuple[str, int, Value]]] = {}
    for profile, parts in shape.parts.items():
        for place, part in parts.items():
            for key, value in part.attributes.items():
                if repr(model.attributes.get(key)) != repr(value) and key not in model.profiles[profile].attributes:
                    found.setdefault(key, []).append((profile, place, value))
    own: Attributes = {}
    for key, values in found.items():
        everywhere = sum(len(shape.parts[profile]) for profile in {profile for profile, _, _ in values})
        if len(values) == everywhere and len({repr(value) for _, _, value in values}) == 1:
            own[key] = values[0][2]
        else:
            own |= {f"{profile}/{place}/{key}": value for profile, place, value in values}
    return own


def _told_apart(devices: Sequence[DeviceReport]) -> tuple[DeviceReport, ...]:
    """Two drivers or pools of a node may use one name."""
    names = Names({device.name for device in devices})
    return tuple(replace(device, name=names.free(device.name)) for device in devices)
