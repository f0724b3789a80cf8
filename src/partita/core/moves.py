"""Making pools, and moving devices between them.

A move stops new grants at once. It ends when the device has no grant and no offer, so it needs no one to drive it.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from partita.core.attributes import check_where
from partita.core.changes import Context
from partita.core.claims import Grant
from partita.core.devices import Device, Node
from partita.core.errors import InUse, Invalid, NameTaken, NotFound, suggest
from partita.core.fleet import Fleet
from partita.core.inventory import NATIVE
from partita.core.pools import OPENSTACK, Membership, Pool, Rules, Selector, member_name


def add_pool(fleet: Fleet, context: Context, pool: Pool) -> bool:
    """False if the ledger has it already."""
    _check_rules(pool.rules)
    if pool.name == NATIVE:
        raise Invalid(f"the pool {NATIVE} is always there", ("name",))
    if pool.consumer != OPENSTACK and pool.providers != "host":
        raise Invalid("only a pool of OpenStack's has providers", ("providers",))
    if (known := fleet.pools.get(pool.name)) not in (None, pool):
        raise NameTaken(f"There is a different pool named {pool.name}.")
    if known is None:
        fleet.pools.put(pool.name, pool)
        fleet.record(context, "pool-added", f"{pool.name}, for {pool.consumer}")
    return known is None


def _check_rules(rules: Rules) -> None:
    for i, rule in enumerate(rules):
        check_where(rule.where, ("rules", i, "where"))


def set_rules(fleet: Fleet, context: Context, name: str, rules: Rules) -> None:
    _check_rules(rules)
    check_pool(fleet, name)
    if name == NATIVE:
        raise Invalid(f"{NATIVE} has no rules: it takes the new devices that no other pool does")
    fleet.pools.put(name, replace(fleet.pools[name], rules=rules))
    fleet.record(context, "pool-changed", f"{name} has {len(rules)} rule{'s' * (len(rules) != 1)} for new devices")


def delete_pool(fleet: Fleet, context: Context, name: str) -> None:
    """Its devices that are gone, and hold nothing, become native."""
    check_pool(fleet, name)
    if name == NATIVE:
        raise Invalid(f"the pool {NATIVE} is always there")
    reported = (d for node in fleet.nodes.values() for d in node.devices.values() if d.report.pool == name)
    names = chain(
        (key for key, its in fleet.memberships.after("") if name in (its.pool, its.to)),
        (member_name(device.node.name, device.report.id) for device in reported if device.membership is None),
    )
    gone = []
    for node, _, device_id in (key.partition("/") for key in names):
        one = member(fleet, fleet.nodes[node], device_id)
        assert one
        if one.membership.to == name:
            raise InUse(f"{node}/{one.name} is moving to {name}. Cancel that first.")
        if one.device or is_held(fleet, one.node, one.id):
            raise InUse(f"The pool {name} has devices, such as {node}/{one.name}. Move them out first.")
        gone.append(one)
    move_members(fleet, context, gone, NATIVE)
    fleet.pools.put(name, None)
    fleet.record(context, "pool-deleted", name)


def check_pool(fleet: Fleet, name: str) -> None:
    if name != NATIVE and name not in fleet.pools:
        raise NotFound(f"There is no pool {name!r}.{suggest(name, [NATIVE, *fleet.pools])}")


def membership_of(device: Device) -> Membership:
    return device.membership or Membership(device.report.pool, reported=device.report.pool)


class Member(NamedTuple):
    """A device of a pool, which may be gone."""

    node: Node
    id: str
    name: str
    membership: Membership
    device: Device | None

    def is_selected(self, selector: Selector) -> bool:
        """One that is gone has no attributes to test."""
        if self.device:
            return selector.selects(self.device)
        return not selector.where and selector.names(self.node.name, self.name, self.id)


def member(fleet: Fleet, node: Node, device_id: str) -> Member | None:
    if device := node.devices.get(device_id):
        return Member(node, device_id, device.report.name, membership_of(device), device)
    if membership := fleet.memberships.get(member_name(node.name, device_id)):
        name = next((grant.device for grant in grants_on(node, device_id)), device_id)
        return Member(node, device_id, name, membership, None)
    return None


def members(fleet: Fleet, node: Node) -> list[Member]:
    prefix = member_name(node.name, "")
    stored = takewhile(lambda name: name.startswith(prefix), (name for name, _ in fleet.memberships.after(prefix)))
    ids = dict.fromkeys([*node.devices, *(name.removeprefix(prefix) for name in stored)])
    return [one for device_id in ids if (one := member(fleet, node, device_id))]


def grants_on(node: Node, device_id: str) -> Sequence[Grant]:
    if device := node.devices.get(device_id):
        return device.grants
    return [grant for grant in node.grants.values() if grant.device_id == device_id]


def is_held(fleet: Fleet, node: Node, device_id: str) -> bool:
    """Whether it has anything of its pool's left, which a move waits for."""
    return bool(fleet.offers.by("device", member_name(node.name, device_id)) or grants_on(node, device_id))


def move(fleet: Fleet, context: Context, devices: Iterable[Device], to: str) -> None:
    """A move to the pool that a device is in cancels any other."""
    check_pool(fleet, to)
    move_members(fleet, context, (Member(d.node, d.report.id, d.report.name, membership_of(d), d) for d in devices), to)


def move_members(fleet: Fleet, context: Context, moved: Iterable[Member], to: str) -> None:
    for one in moved:
        _start(fleet, context, one, one.membership, to)


def _start(fleet: Fleet, context: Context, one: Member, was: Membership, to: str) -> None:
    node, reported = one.node.name, one.device.report.pool if one.device else was.reported
    now = replace(was, to=None if to == was.pool else to, reported=reported)
    if now != one.membership:
        fleet.memberships.put(member_name(node, one.id), now)
    if now.to != was.to:
        what, why = ("move-started", f"from {was.pool} to {to}") if now.to else ("move-cancelled", f"to {was.to}")
        fleet.record(context, what, why, node, one.name)
        finish_move(fleet, context, node, one.id)


def finish_move(fleet: Fleet, context: Context, node: str, device_id: str) -> None:
    """If the device is moving, and has nothing left of its old pool."""
    name = member_name(node, device_id)
    if (was := fleet.memberships.get(name)) and was.to and not is_held(fleet, fleet.nodes[node], device_id):
        fleet.memberships.put(name, Membership(was.to, reported=was.reported))
        device = fleet.nodes[node].devices.get(device_id)
        fleet.record(context, "moved", f"from {was.pool} to {was.to}", node, device.report.name if device else None)


def set_disabled(fleet: Fleet, context: Context, device: Device, disabled: bool) -> None:
    if (was := membership_of(device)).disabled != disabled:
        fleet.memberships.put(member_name(device.node.name, device.report.id), replace(was, disabled=disabled))
        what = "disabled" if disabled else "enabled"
        fleet.record(context, what, f"in the pool {was.pool}", device.node.name, device.report.name)


def follow_report(fleet: Fleet, context: Context, device: Device, reported_before: str | None) -> None:
    """Once a new or changed device is in the fleet."""
    report, was = device.report, device.membership
    if was is None and reported_before is not None:
        was = Membership(reported_before, reported=reported_before)
    if was is not None:
        if was.reported != report.pool:
            one = Member(device.node, report.id, report.name, membership_of(device), device)
            _start(fleet, context, one, was, report.pool)
    elif report.pool == NATIVE and not device.grants:
        ruling = (pool for pool in fleet.pools.values() if any(rule.selects(device) for rule in pool.rules))
        if pool := next(ruling, None):
            fleet.memberships.put(member_name(device.node.name, report.id), Membership(pool.name))
            fleet.record(context, "moved", f"to {pool.name}, by a rule for new devices", device.node.name, report.name)


def remember_pool(fleet: Fleet, device: Device) -> None:
    """Before it is dropped, so that it does not come back as a new device."""
    if fleet.pools and device.membership is None:
        fleet.memberships.put(member_name(device.node.name, device.report.id), membership_of(device))
