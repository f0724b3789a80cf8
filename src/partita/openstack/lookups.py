"""Nova looks a device profile up before it schedules, and that is when offers are cut for it."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice

from partita.core.accelerators import Pin
from partita.core.changes import Context
from partita.core.devices import Device, Node
from partita.core.fleet import Fleet
from partita.core.offers import Shape
from partita.core.planning.cutting import Demand, Wish, best_choice, cut, shapes_on
from partita.core.planning.room import open_stock, pool_of
from partita.ledger.ledger import Ledger
from partita.ledger.store.database import StoreError
from partita.openstack.cloud import CloudError
from partita.openstack.demand import demand_on, end_old_pins
from partita.openstack.groups import wishes_of
from partita.openstack.naming import NAMING
from partita.openstack.publishing import Publisher
from partita.server.settings import OpenStackSettings

_MOST_PINS = 2000
_NODES_AT_A_TIME = 50
_MOST_DECOY_NODES = 32
_CLEAN_UP_SECONDS = 2
_SHARE_FOR_CLEAN_UPS = 0.8

log = logging.getLogger(__name__)


class LookUps:
    def __init__(self, ledger: Ledger, publisher: Publisher, settings: OpenStackSettings) -> None:
        self._ledger, self._publisher, self._settings = ledger, publisher, settings
        # Each look-up goes on from where the last one stopped, since Nova may have no use for the same few hosts.
        self._last: dict[str, str] = {}
        self._going_on: set[asyncio.Task[None]] = set()

    async def prepare(self, device_profile: str, who: str) -> None:
        """Never fails, and returns in time: Nova sets no time-out. Work that is not done by then goes on."""
        if self._ledger.peek().pools and len(self._going_on) < _MOST_PINS:
            self._going_on.add(task := asyncio.create_task(self._prepare(device_profile, who)))
            task.add_done_callback(self._going_on.discard)
            await asyncio.wait([task], timeout=self._settings.look_up_seconds)

    def stop(self) -> None:
        for task in self._going_on:
            task.cancel()

    async def _prepare(self, name: str, who: str) -> None:
        try:
            if not (nodes := await self._likely_nodes(name)):
                return
            await self._let_clean_ups_end(name, nodes)
            await self._ledger.write(who, partial(self._pin, name, nodes))
            await asyncio.gather(*map(self._sync, nodes))
        except StoreError:
            pass
        except Exception:
            log.exception("no offers were cut for the device profile %s", name)

    async def _sync(self, node: str) -> None:
        try:
            await self._publisher.sync(node)
        except (CloudError, StoreError):
            self._publisher.soon([node])

    async def _likely_nodes(self, name: str) -> list[str]:
        fleet = await self._ledger.recent()
        if (profile := fleet.device_profiles.get(name)) is None:
            return []
        wishes, last = wishes_of(fleet, profile), self._last.get(name, "")
        at = fleet.nodes.bisect_right(last)
        names: Iterator[str] = iter([*chain(fleet.nodes.islice(at), fleet.nodes.islice(0, at))])
        found: list[str] = []
        while len(found) < self._settings.look_up_hosts and (some := list(islice(names, _NODES_AT_A_TIME))):
            found += [one for one in some if one in fleet.nodes and _could_serve(fleet, fleet.nodes[one], wishes)]
            await asyncio.sleep(0)
            fleet = await self._ledger.recent()
        del found[self._settings.look_up_hosts :]
        if found:
            self._last[name] = found[-1]
        decoys = _nodes_with_decoys(fleet, wishes) if found else ()
        return sorted({*found, *islice(decoys, _MOST_DECOY_NODES)})

    async def _let_clean_ups_end(self, profile: str, nodes: Sequence[str]) -> None:
        """A server that was just deleted may have had the only room. If it surely had, that is worth a longer wait."""
        fleet, seconds = await self._ledger.recent(), self._settings.look_up_seconds * _SHARE_FOR_CLEAN_UPS
        wishes = wishes_of(fleet, fleet.device_profiles[profile]) if profile in fleet.device_profiles else []
        if any(_could_serve(fleet, node, wishes, now=True) for node in filter(None, map(fleet.nodes.get, nodes))):
            seconds = min(seconds, _CLEAN_UP_SECONDS)
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            fleet = await self._ledger.recent()
            grants = (grant for name in nodes if name in fleet.nodes for grant in fleet.nodes[name].grants.values())
            leaving = (one for one in grants if one.releasing and not one.trouble and fleet.claims[one.claim].consumer)
            if (grant := next(leaving, None)) is None:
                return
            await self._ledger.claims.wait(grant.claim, left)

    def _pin(self, name: str, nodes: Sequence[str], fleet: Fleet, context: Context) -> None:
        end_old_pins(fleet, context)
        if (profile := fleet.device_profiles.get(name)) is None or len(fleet.pins) >= _MOST_PINS:
            return
        wishes, ways = wishes_of(fleet, profile), []
        for node in filter(None, map(fleet.nodes.get, nodes)):
            demand = demand_on(fleet, node.name, self._publisher.used(fleet, node.name), context.now)
            # What Placement last showed as allocated may have gone since, so that is only a reason to go elsewhere.
            for is_in_doubt, its in enumerate((demand, demand._replace(used={}))):
                if (opened := _devices_opened(fleet, node, its, wishes)) is not None:
                    ways.append((is_in_doubt, opened, node.name))
                    break
        chosen = min(ways)[-1] if ways else None
        pin = Pin(context.new_id(), name, context.who, context.now + self._settings.pin_seconds, chosen, tuple(nodes))
        fleet.pins.put(pin.id, pin)
        fleet.record(context, "pinned", f"for the device profile {name}" + ("" if chosen else ", with no room"), chosen)


def _devices_opened(fleet: Fleet, node: Node, demand: Demand, wishes: Sequence[Wish]) -> int | None:
    """How many more idle devices the node would need to pin these too, or None if it has no room."""
    pinned = demand._replace(pinned=[*demand.pinned, *wishes])
    before, after = (cut(fleet, node, one, NAMING.shapes_of, only_needed=True) for one in (demand, pinned))
    if after.unmet > before.unmet:
        return None
    return len({one.device for one in after.units if not one.device.grants} - {one.device for one in before.units})


def _nodes_with_decoys(fleet: Fleet, wishes: Sequence[Wish]) -> dict[str, None]:
    """Placement cannot see which bitstream a group wants, so it may match offers that could not hold it."""
    found: dict[str, None] = {}
    for wish in wishes:
        for provider in fleet.providers.values() if wish.seems_right else ():
            if wish.seems_right and wish.seems_right(provider.shape):
                devices = fleet.nodes[provider.node].devices
                offered = filter(None, (devices.get(one.device_id) for one in fleet.offers.by("free", provider.uuid)))
                if any(wish.is_misled_by(device, provider.shape) for device in offered):
                    found[provider.node] = None
    return found


def _could_serve(fleet: Fleet, node: Node, wishes: Sequence[Wish], now: bool = False) -> bool:
    """Whether it has the hardware, and room for it: `now`, or else once a clean-up has ended."""
    devices = [device for device in node.devices.values() if pool_of(fleet, device)]
    shapes = [(device, shape) for device in devices for shape in shapes_on(fleet, device, NAMING.shapes_of)]

    def has_room(device: Device, shape: Shape) -> bool:
        stock = open_stock(fleet, device)
        will_have = not now and any(grant.releasing for grant in device.grants)
        return bool(stock and (will_have or best_choice(fleet, stock, shape)))

    return bool(shapes) and all(any(wish.accepts(*pair) and has_room(*pair) for pair in shapes) for wish in wishes)
