"""Plans an import. It changes nothing.

Each row is compared with what the last import found, and so is Partita's own record of it. Only what has changed in
Cyborg alone is followed.
"""

from collections.abc import Collection, Iterator
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from partita.core.accelerators import AcceleratorRequest, DeviceProfile, Imported
from partita.core.errors import Invalid
from partita.core.fleet import Fleet
from partita.core.inventory import NATIVE
from partita.core.names import Name
from partita.core.pools import OPENSTACK
from partita.formats.typed import convert, decode_json, quoted, tidy
from partita.openstack.api.profiles import GivenGroup, checked_groups
from partita.openstack.attachable import TWO_FUNCTIONS
from partita.openstack.groups import asked_by
from partita.openstack.importing.matching import checked_uuid, given_by
from partita.openstack.importing.placing import Bound, place
from partita.openstack.importing.plan import Plan
from partita.openstack.importing.snapshot import ProfileRow, RequestRow, Row, Snapshot, Unadoptable

_PROFILE, _REQUEST, _DEPLOYABLE = "profile/", "request/", "deployable/"
_UNBOUND = "unbound"
_OLD_COPY = "is this an old copy of the database?"


class _ProfileJson(Struct):
    groups: Annotated[list[GivenGroup], Meta(min_length=1)]


def plan_import(fleet: Fleet, snapshot: Snapshot, pool: str, now: float, allocated: Collection[str] = ()) -> Plan:
    """`allocated` are those of `vanished` whose servers still have their allocations."""
    if pool == NATIVE or (pool in fleet.pools and fleet.pools[pool].consumer != OPENSTACK):
        raise Invalid(f"{pool} is not a pool of OpenStack's", ("pool",))
    for table in Snapshot.__struct_fields__:
        if len(_keys("", getattr(snapshot, table))) < len(getattr(snapshot, table)):
            raise Invalid("two rows have the same UUID", (table,))
    # Nova would start a server with the devices that it is shown, so each is adopted with all of them or not at all.
    split: set[str] = set()
    while True:
        plan = _plan(fleet, snapshot, Plan(pool), now, allocated, split)
        adopted = (request for takeover in plan.takeovers for request in takeover.requests)
        if not (more := {one.uuid for one in adopted if one.instance in plan.refused_servers}):
            return plan
        split |= more


def _plan(
    fleet: Fleet, snapshot: Snapshot, plan: Plan, now: float, allocated: Collection[str], split: set[str]
) -> Plan:
    if _is_same_database(fleet, snapshot):
        _remove_profiles(fleet, snapshot, plan)
        _remove_requests(fleet, snapshot, plan, allocated)
    profiles: dict[str | None, DeviceProfile] = {}
    for row in snapshot.profiles:
        try:
            profiles[row.uuid] = _profile(row, now)
            _merge_profile(fleet, profiles[row.uuid], plan)
        except Unadoptable as error:
            plan.say("refuse", "device profile", tidy(row.name), error)

    bound: list[Bound] = []
    for request in snapshot.requests:
        try:
            if _is_new(fleet, request, plan, allocated):
                bound += _add_request(request, profiles.get(request.profile), now, plan)
        except Unadoptable as error:
            if request.state == "Bound":
                bound.append(Bound(request, error))
            else:
                plan.say("refuse", "request", tidy(request.uuid), error)
    for n, (its, outcome) in enumerate(bound):
        if isinstance(outcome, AcceleratorRequest) and outcome.uuid in split:
            bound[n] = Bound(its, Unadoptable("another request of that server is refused"))
    _pair_unbound(plan)
    place(fleet, snapshot.deployables, bound, plan)

    for one in (*plan.unbound, *(request for takeover in plan.takeovers for request in takeover.requests)):
        plan.marks[_REQUEST + one.uuid] = Imported(_our_state(one))
    if plan.marks:
        plan.marks |= {key: Imported() for key in _keys(_DEPLOYABLE, snapshot.deployables) if key not in fleet.imports}
    if plan.joining and plan.pool not in fleet.pools:
        plan.say("change", "pool", plan.pool, "it is made, with no rules for new devices")
    return plan


def _keys(prefix: str, rows: Collection[Row]) -> set[str]:
    return {prefix + row.uuid.lower() for row in rows}


def _is_same_database(fleet: Fleet, snapshot: Snapshot) -> bool:
    """Or an empty one would end every claim."""
    tables = ((_PROFILE, snapshot.profiles), (_DEPLOYABLE, snapshot.deployables), (_REQUEST, snapshot.requests))
    return any(key in fleet.imports for prefix, rows in tables for key in _keys(prefix, rows))


def _gone(fleet: Fleet, prefix: str, rows: Collection[Row]) -> Iterator[tuple[str, str]]:
    """The UUID and last state of each row that Cyborg has deleted since the last import."""
    there = _keys(prefix, rows)
    for key, mark in fleet.imports.after(prefix):
        if not key.startswith(prefix):
            return
        if mark.state and key not in there:
            yield key.removeprefix(prefix), mark.state


def _profile(row: ProfileRow, now: float) -> DeviceProfile:
    if not row.name.isprintable() or not row.name:
        raise Unadoptable("its name is not printable")
    try:
        groups = checked_groups(decode_json(row.json.encode(), _ProfileJson).groups)
    except Invalid as error:
        raise Unadoptable(f"its profile_json is refused: {error}") from None
    return DeviceProfile(row.name, checked_uuid(row.uuid, "uuid"), groups, row.created or now, row.description or "")


def _remove_profiles(fleet: Fleet, snapshot: Snapshot, plan: Plan) -> None:
    for uuid, _ in _gone(fleet, _PROFILE, snapshot.profiles):
        plan.marks[_PROFILE + uuid] = Imported()
        for profile in fleet.device_profiles.by("uuid", uuid):
            plan.profiles[profile.name] = None
            plan.say("remove", "device profile", profile.name, "Cyborg has deleted it")


def _merge_profile(fleet: Fleet, profile: DeviceProfile, plan: Plan) -> None:
    """Neither side can change one."""
    key, name = _PROFILE + profile.uuid, profile.name
    twin = next(iter(fleet.device_profiles.by("uuid", profile.uuid)), None)
    if key in fleet.imports:
        if twin:
            plan.unchanged += 1
        else:
            plan.say("ignore", "device profile", name, "it has been deleted since it was imported")
        return
    known = plan.profiles.get(name, fleet.device_profiles.get(name))
    if twin and twin.name != name:
        raise Unadoptable(f"Partita's device profile {twin.name} has its UUID")
    if known and known.groups != profile.groups:
        raise Unadoptable("Partita has a device profile of that name with other groups; delete that one")
    plan.profiles[name], plan.marks[key] = profile, Imported(name)
    plan.say("adopt", "device profile", name, profile.uuid + (", in place of Partita's equal one" if known else ""))


def _their_state(row: RequestRow) -> str | None:
    if row.state == "Bound":
        return f"{row.instance} {row.provider} {row.handle and row.handle.uuid}".lower()
    return _UNBOUND if row.state in ("Initial", "Unbound") else None


def _our_state(request: AcceleratorRequest | None) -> str | None:
    if request is None:
        return None
    return f"{request.instance} {request.provider} {request.handle_uuid}" if request.provider else _UNBOUND


def vanished(fleet: Fleet, snapshot: Snapshot) -> list[AcceleratorRequest]:
    """The imported requests whose servers, by this snapshot, have given their devices up."""
    bound = (row for row in snapshot.requests if row.state == "Bound")
    renewed = {str(row.instance).lower() for row in bound if _REQUEST + row.uuid.lower() not in fleet.imports}
    states = {row.uuid.lower(): _their_state(row) for row in snapshot.requests}
    imported = (one for one in fleet.requests.values() if one.handle_uuid and one.instance not in renewed)
    return [one for one in imported if states.get(one.uuid) != _our_state(one)]


def _remove(request: AcceleratorRequest, plan: Plan, allocated: Collection[str], why: str) -> bool:
    if request.uuid in allocated:
        cause = f"{why}, but the server {request.instance} still has its allocation in Placement; {_OLD_COPY}"
        plan.say("refuse", "request", request.uuid, cause)
        return False
    plan.removed[request.uuid] = None
    plan.say(
        "remove", "request", request.uuid, why + (f"; it was the server {request.instance}'s" * bool(request.claim))
    )
    return True


def _remove_requests(fleet: Fleet, snapshot: Snapshot, plan: Plan, allocated: Collection[str]) -> None:
    for uuid, state in _gone(fleet, _REQUEST, snapshot.requests):
        ours = fleet.requests.get(uuid)
        if not ours or _our_state(ours) != state or _remove(ours, plan, allocated, "Cyborg has deleted it"):
            plan.marks[_REQUEST + uuid] = Imported()


def _is_new(fleet: Fleet, row: RequestRow, plan: Plan, allocated: Collection[str]) -> bool:
    uuid = checked_uuid(row.uuid, "uuid")
    mark, ours, theirs = fleet.imports.get(_REQUEST + uuid), fleet.requests.get(uuid), _their_state(row)
    if theirs is None:
        plan.say("ignore", "request", uuid, f"it is {tidy(row.state)}, so no server has a device by it")
    elif mark is None:
        if ours:
            raise Unadoptable("Partita has a request of its own with that UUID")
        return True
    elif mark.state is None:
        plan.say("ignore", "request", uuid, f"Cyborg had deleted it by an earlier import; {_OLD_COPY}")
    elif mark.state == theirs == _our_state(ours):
        plan.unchanged += 1
    elif mark.state == theirs:
        plan.say("ignore", "request", uuid, f"it has been {'changed' if ours else 'deleted'} since it was imported")
    elif ours is None or _our_state(ours) != mark.state:
        raise Unadoptable("both Cyborg and Partita have changed it since it was imported")
    elif _remove(ours, plan, allocated, "Cyborg has bound or unbound it"):
        plan.marks[_REQUEST + uuid] = None
        return True
    return False


def _add_request(row: RequestRow, profile: DeviceProfile | None, now: float, plan: Plan) -> list[Bound]:
    if profile is None:
        raise Unadoptable("its device profile is missing or refused")
    if row.group_id not in range(len(profile.groups)):
        raise Unadoptable(f"the device profile {profile.name} has no group {row.group_id}")
    try:
        project = convert(row.project, Name) if row.project else None
    except Invalid:
        raise Unadoptable(f"{quoted(row.project or '')} is not the id of a project") from None
    group, created = profile.groups[row.group_id], row.created or now
    request = AcceleratorRequest(row.uuid.lower(), profile.name, row.group_id, group, project, created, row.updated)
    if row.state != "Bound":
        plan.unbound.append(replace(request, was_bound=row.state == "Unbound"))
        plan.say("adopt", "request", request.uuid, f"{row.state}, for the device profile {profile.name}")
        return []
    given_by(row.handle)
    request = replace(
        request,
        was_bound=True,
        host=row.host,
        provider=checked_uuid(row.provider, "device_rp_uuid"),
        instance=checked_uuid(row.instance, "instance_uuid"),
        told="completed",
        handle_uuid=row.handle and row.handle.uuid.lower(),
    )
    return [Bound(row, request)]


def _pair_unbound(plan: Plan) -> None:
    """Cyborg makes the two requests for a card's two functions one after the other."""
    firsts: dict[object, str] = {}
    for n, one in enumerate(plan.unbound):
        if TWO_FUNCTIONS in asked_by(one.group).required:
            if first := firsts.pop(key := (one.device_profile, one.group_id, one.project), None):
                plan.unbound[n] = replace(one, twin=first)
            else:
                firsts[key] = one.uuid
