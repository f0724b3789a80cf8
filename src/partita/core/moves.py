"""Making pools, and moving devices between them.

A move stops new grants at once. It ends when the device has no grant and no offer, so it needs no one to drive it.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from partita.core.attributes import check_where
from partita.core.changes import Context
from partita.core.devices import Device
from partita.core.errors import Invalid, NameTaken, NotFound, suggest
from partita.core.fleet import Fleet
from partita.core.inventory import NATIVE
from partita.core.pools import Membership, Pool, member_name


def add_pool(fleet: Fleet, context: Context, pool: Pool) -> bool:
    """False if the ledger has it already."""
    for i, rule in enumerate(pool.rules):
        check_where(rule.where, ("rules", i, "where"))
    if pool.name == NATIVE:
        raise Invalid(f"the pool {NATIVE} is always there", ("name",))
    if (known := fleet.pools.get(pool.name)) not in (None, pool):
        raise NameTaken(f"There is a different pool named {pool.name}.")
    if known is None:
        fleet.pools.put(pool.name, pool)
        fleet.record(context, "pool-added", f"{pool.name}, for {pool.consumer}")
    return known is None


def check_pool(fleet: Fleet, name: str) -> None:
    if name != NATIVE and name not in fleet.pools:
        raise NotFound(f"There is no pool {name!r}.{suggest(name, [NATIVE, *fleet.pools])}")


def membership_of(device: Device) -> Membership:
    return device.membership or Membership(device.report.pool, reported=device.report.pool)


def move(fleet: Fleet, context: Context, devices: Iterable[Device], to: str) -> None:
    """A move to the pool that a device is in cancels any other."""
    check_pool(fleet, to)
    for device in devices:
        _start(fleet, context, device, membership_of(device), to)


def _start(fleet: Fleet, context: Context, device: Device, was: Membership, to: str) -> None:
    node, report = device.node.name, device.report
    now = replace(was, to=None if to == was.pool else to, reported=report.pool)
    if now != membership_of(device):
        fleet.memberships.put(member_name(node, report.id), now)
    if now.to != was.to:
        what, why = ("move-started", f"from {was.pool} to {to}") if now.to else ("move-cancelled", f"to {was.to}")
        fleet.record(context, what, why, node, report.name)
        finish_move(fleet, context, node, report.id)


def finish_move(fleet: Fleet, context: Context, node: str, device_id: str) -> None:
    """If the device is moving, and has nothing left of its old pool."""
    name = member_name(node, device_id)
    if (was := fleet.memberships.get(name)) is None or was.to is None or fleet.offers.by("device", name):
        return
    if all(grant.device_id != device_id for grant in fleet.nodes[node].grants.values()):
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
            _start(fleet, context, device, was, report.pool)
    elif report.pool == NATIVE and not device.grants:
        ruling = (pool for pool in fleet.pools.values() if any(rule.selects(device) for rule in pool.rules))
        if pool := next(ruling, None):
            fleet.memberships.put(member_name(device.node.name, report.id), Membership(pool.name))
            fleet.record(context, "moved", f"to {pool.name}, by a rule for new devices", device.node.name, report.name)


def remember_pool(fleet: Fleet, device: Device) -> None:
    """Before it is dropped, so that it does not come back as a new device."""
    if fleet.pools and device.membership is None:
        fleet.memberships.put(member_name(device.node.name, device.report.id), membership_of(device))
