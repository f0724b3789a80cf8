"""The device profile's group that asks for a given shape, and that no other shape passes."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from partita.core.accelerators import Group
from partita.core.devices import Device
from partita.core.errors import Invalid
from partita.core.fleet import Fleet
from partita.core.names import Word
from partita.core.offers import Shape
from partita.core.planning.room import pool_of
from partita.formats.typed import quoted
from partita.openstack.groups import RESOURCES, TRAIT, asked_by, can_hold
from partita.openstack.naming import repertoire_of
from partita.openstack.programs import GLANCE_ID, programs_for
from partita.openstack.shapes import OURS, PROGRAMMABLE

_MOST_NAMED = 12
_ONE_UNIT = "CUSTOM_FPGA_VF"

_Offered = tuple[Device, Shape]


class Wanted(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    profile: Word | None = None
    function: Word | None = None
    bitstream: Word | None = None
    model: Word | None = None
    # By default the usual one. For a function, that is one unit of it.
    resource_class: Word | None = None
    count: Annotated[int, Meta(ge=1)] = 1


def group_for(fleet: Fleet, wanted: Wanted) -> Group:
    if not (wanted.profile or wanted.function or wanted.bitstream):
        raise Invalid("name a profile, a function or a bitstream")
    devices = (device for node in fleet.nodes.values() for device in node.devices.values() if pool_of(fleet, device))
    sorts = {repertoire_of(device): device for device in devices} if fleet.pools else {}
    if not sorts:
        raise Invalid("no device is in a pool of OpenStack's; `partita pool move` puts some there")
    every = [(device, shape) for repertoire, device in sorts.items() for shape in repertoire.shapes]

    right = every
    if wanted.model:
        if wanted.model not in (names := {device.model.name for device in sorts.values()}):
            raise Invalid(f"OpenStack's pools have only {_listed(names)}", ("model",))
        right = [one for one in right if one[0].model.name == wanted.model]
    if wanted.profile:
        causes = (
            one.why
            for repertoire, device in sorts.items()
            for one in repertoire.left_out
            if one.profile == wanted.profile and wanted.model in (None, device.model.name)
        )
        its = [one for one in right if one[1].profile == wanted.profile]
        if not (its if wanted.function or wanted.bitstream else _bare(its)) and (why := next(causes, None)):
            raise Invalid(f"{quoted(wanted.profile)} is left out of the offers: {why}", ("profile",))
        right = _some(its, "profile", wanted.profile, (shape.profile for _, shape in right))

    keys: Group = {}
    if wanted.bitstream:
        keys = _program_keys(fleet, wanted.bitstream, wanted.function)
        programs = programs_for(fleet, keys) or ()
        right = [one for one in right if any(can_hold(*one, program) for program in programs)]
        if not right:
            raise Invalid(f"no region that is on offer can hold {quoted(wanted.bitstream)}", ("bitstream",))
        chosen = [one for one in right if PROGRAMMABLE in one[1].traits and not wanted.resource_class] or right
    elif wanted.function:
        its = [one for one in right if one[1].function == wanted.function]
        chosen = right = _some(its, "function", wanted.function, (shape.function for _, shape in right))
    elif not (chosen := _bare(right)):
        raise Invalid(f"{quoted(wanted.profile or '')} is never reprogrammed, so name one of its functions")

    its_class = _class_of(chosen, wanted)
    shared = set.intersection(*({*shape.traits} for _, shape in chosen if shape.resource_class == its_class))
    # Cyborg's API takes only custom traits.
    traits = {f"{TRAIT}{trait}": "required" for trait in sorted(shared - {OURS}) if trait.startswith("CUSTOM_")}
    group = {f"{RESOURCES}{its_class}": str(wanted.count), **traits, **keys}
    passes, meant = asked_by(group).passes, set(right)
    if other := next((one for one in every if passes(one[1]) and one not in meant), None):
        what = f"{other[1].profile} of {other[0].model.name}"
        raise Invalid(f"its traits would not tell it from {what}; name a model and a profile too")
    return group


def _bare(offered: list[_Offered]) -> list[_Offered]:
    return [one for one in offered if one[1].function is None]


def _program_keys(fleet: Fleet, name: str, function: str | None) -> Group:
    bitstream = fleet.bitstream(name)
    if function and function not in bitstream.functions:
        raise Invalid(f"{name} gives only {_listed(bitstream.functions)}", ("function",))
    keys = {"accel:bitstream_id": bitstream.properties.get(GLANCE_ID, name)}
    return keys | ({"accel:function_name": function} if function else {})


def _class_of(chosen: list[_Offered], wanted: Wanted) -> str:
    if its_class := wanted.resource_class:
        its = [one for one in chosen if one[1].resource_class == its_class]
        _some(its, "resource_class", its_class, (shape.resource_class for _, shape in chosen))
        return its_class
    if wanted.function and not wanted.bitstream:
        return _ONE_UNIT
    usual = {device: shape.resource_class for device, shape in reversed(chosen)}
    if len(classes := set(usual.values())) > 1:
        raise Invalid(f"that is on offer as {_listed(classes)}; name a model or a class too")
    return classes.pop()


def _some(found: list[_Offered], field: str, asked: str, there: Iterable[str | None]) -> list[_Offered]:
    if not found:
        others = _listed(filter(None, there)) or "none"
        raise Invalid(f"{quoted(asked)} cannot be offered to OpenStack. These can: {others}", (field,))
    return found


def _listed(names: Iterable[str]) -> str:
    some = sorted(set(names))
    return ", ".join(some[:_MOST_NAMED]) + (f" and {len(some) - _MOST_NAMED} more" if some[_MOST_NAMED:] else "")
