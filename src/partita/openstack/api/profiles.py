"""Device profiles."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Struct

from partita.core.accelerators import DeviceProfile, Group
from partita.core.changes import Context
from partita.core.errors import InUse, Invalid, NameTaken, NotFound, Path
from partita.core.fleet import Fleet
from partita.core.names import Text
from partita.formats.typed import quoted, tidy
from partita.openstack.api import versions
from partita.openstack.api.callers import ADMINS, READERS
from partita.openstack.api.calls import Call, Shown, as_uuid, listed, operation, times, uuid_in
from partita.openstack.groups import RESOURCES, TRAIT, asked_by
from partita.server.routing import Query, Reply

MOST_UNITS = 256

_NAME = re.compile(r"[A-Za-z0-9_-]+")
_AMOUNT = re.compile(r" *\+?[0-9]{1,9} *")
_STANDARD_CLASSES = ("FPGA", "GPU", "PGPU", "VGPU")
_ACCEL, _CUSTOM = "accel:", "CUSTOM_"

GivenGroup = Annotated[dict[Annotated[str, Meta(max_length=300)], Text | int], Meta(min_length=1, max_length=128)]


class NewProfile(Struct):
    name: Annotated[str, Meta(min_length=1, max_length=255)]
    groups: Annotated[list[GivenGroup], Meta(min_length=1, max_length=MOST_UNITS)]
    description: Text | None = None
    uuid: Text | None = None


class Names(Query, frozen=True):
    name: str | None = None


class Doomed(Query, frozen=True):
    value: str = ""


@operation("GET", "device_profiles", rule=READERS, query=Names, waits=True)
async def get_all(call: Call[Names, None]) -> Reply:
    names = None if call.query.name is None else listed(call.query.name, "name")
    fleet = await call.read()
    if names and len(names) == 1 and names[0] in fleet.device_profiles and call.caller.is_through_service:
        await call.side.await_images(fleet.device_profiles[names[0]].groups)
        await call.side.look_ups.prepare(names[0], call.token.holder)
        fleet = await call.read()
    profiles = fleet.device_profiles
    return 200, {"device_profiles": [_shown(call, profiles[name]) for name in names or profiles if name in profiles]}


@operation("GET", "device_profiles/{}", rule=READERS)
async def get_one(call: Call[Query, None]) -> Reply:
    if as_uuid(call.name) is None:
        versions.require(call.minor, versions.PROFILE_BY_NAME, "Getting a device profile by its name")
    return 200, {"device_profile": _shown(call, _found(await call.read(), call.name))}


@operation("POST", "device_profiles", rule=ADMINS, body=Annotated[list[NewProfile], Meta(min_length=1, max_length=1)])
async def create(call: Call[Query, list[NewProfile]]) -> Reply:
    return 201, _shown(call, await call.write(adding(call.body[0])))


def adding(new: NewProfile) -> Callable[[Fleet, Context], DeviceProfile]:
    """The command. What is wrong with the profile itself is raised at once."""
    if not _NAME.fullmatch(new.name):
        raise Invalid(f"{quoted(new.name)} may have only letters, digits, '-' and '_'", ("name",))
    uuid = uuid_in(new.uuid, "uuid") if new.uuid else None
    groups = checked_groups(new.groups)

    def command(fleet: Fleet, context: Context) -> DeviceProfile:
        if new.name in fleet.device_profiles:
            raise NameTaken(f"There is a device profile named {new.name} already.")
        if uuid and fleet.device_profiles.by("uuid", uuid):
            raise NameTaken(f"There is a device profile with the UUID {uuid} already.")
        profile = DeviceProfile(new.name, uuid or context.new_id(), groups, context.now, new.description or "")
        fleet.device_profiles.put(profile.name, profile)
        fleet.record(context, "device-profile-added", profile.name)
        return profile

    return command


@operation("DELETE", "device_profiles", "device_profiles/{}", rule=ADMINS, query=Doomed)
async def delete(call: Call[Doomed, None]) -> Reply:
    if bool(call.name) == bool(call.query.value):
        raise Invalid("Give a UUID or names, either in the path or as the parameter `value`.")
    asked = listed(call.name or call.query.value, "value")

    def command(fleet: Fleet, context: Context) -> None:
        names = dict.fromkeys(_found(fleet, one).name for one in asked)
        for name in names:
            if count := len(fleet.requests.by("device_profile", name)):
                raise InUse(f"The device profile {name} still has accelerator requests: {count:,}.")
        for name in names:
            fleet.device_profiles.put(name, None)
            fleet.record(context, "device-profile-deleted", name)

    await call.write(command)
    return 204, None


def _found(fleet: Fleet, uuid_or_name: str) -> DeviceProfile:
    by_uuid = iter(fleet.device_profiles.by("uuid", as_uuid(uuid_or_name)))
    return next(by_uuid, None) or named(fleet, uuid_or_name)


def named(fleet: Fleet, name: str) -> DeviceProfile:
    if name not in fleet.device_profiles:
        raise NotFound(f"There is no device profile {quoted(name)}.")
    return fleet.device_profiles[name]


def checked_groups(given: list[dict[str, str | int]]) -> tuple[Group, ...]:
    groups = tuple(_group(group, ("groups", n)) for n, group in enumerate(given))
    if (units := sum(sum(asked_by(group).resources.values()) for group in groups)) > MOST_UNITS:
        raise Invalid(f"they ask for {units:,} units in all, and the most allowed is {MOST_UNITS}", ("groups",))
    return groups


def _group(given: dict[str, str | int], path: Path) -> Group:
    group: Group = {}
    for key, value in given.items():
        kind, colon, name = key.partition(":")
        kind, name, where = kind + colon, name.strip(" "), (*path, tidy(key))
        if problem := _problem(kind, name, str(value)):
            raise Invalid(problem, where)
        if kind + name in group:
            raise Invalid("this key is given twice", where)
        group[kind + name] = str(int(value) if kind == RESOURCES else value)
    if "accel:bitstream_id" in group and "accel:function_id" in group:
        raise Invalid("give accel:bitstream_id or accel:function_id, not both", path)
    return group


def _problem(kind: str, name: str, value: str) -> str | None:
    if kind not in (RESOURCES, TRAIT, _ACCEL) or not name or not name.isprintable():
        return f"a key is `{RESOURCES}`, `{TRAIT}` or `{_ACCEL}`, and then a name"
    if kind == RESOURCES and name not in _STANDARD_CLASSES and not name.startswith(_CUSTOM):
        return f"a resource class is {', '.join(_STANDARD_CLASSES)}, or starts with {_CUSTOM}"
    if kind == RESOURCES and not (_AMOUNT.fullmatch(value) and 1 <= int(value) <= MOST_UNITS):
        return f"expected a whole number from 1 to {MOST_UNITS}, not {quoted(value)}"
    if kind == TRAIT and not name.startswith(_CUSTOM):
        return f"a trait starts with {_CUSTOM}"
    if kind == TRAIT and value not in ("required", "forbidden"):
        return f"expected 'required' or 'forbidden', not {quoted(value)}"
    return None


def _shown(call: Call[Any, Any], profile: DeviceProfile) -> Shown:
    return {
        "uuid": profile.uuid,
        "name": profile.name,
        "description": profile.description or None,
        "groups": profile.groups,
        **times(profile.created),
        "links": call.links("device_profiles", profile.uuid),
    }
