"""Moves of any number of devices. The fleet is looked through, and changed, a part at a time."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from partita.api import LONGEST_WAIT
from partita.api.pools import Hold, Move, Moves
from partita.core import moves
from partita.core.changes import Context
from partita.core.fleet import Fleet
from partita.core.moves import Member
from partita.core.pools import Selector, member_name
from partita.server.paging import MOST_IN_A_PAGE
from partita.server.routing import Call

# A node's name and a device's id.
Key = tuple[str, str]

_IN_A_COMMIT = 250
_TURN_SECONDS = 0.01
_LOOK_AGAIN_SECONDS = 0.1


async def every_member(
    call: Call[Any, Any], on: Callable[[str], bool] = lambda node: True
) -> AsyncIterator[tuple[Fleet, list[Member]]]:
    """Node by node, with turns for other requests in between."""
    fleet, since = await call.read(), time.monotonic()
    for name in list(fleet.nodes):
        if name in fleet.nodes and on(name):
            yield fleet, moves.members(fleet, fleet.nodes[name])
        if time.monotonic() - since > _TURN_SECONDS:
            await asyncio.sleep(0)
            fleet, since = await call.service.ledger.recent(), time.monotonic()


async def selected(call: Call[Any, Any], selector: Selector, only_to: str | None = None) -> list[Key]:
    keys: list[Key] = []
    async for _, members in every_member(call, selector.has_node):
        members.sort(key=lambda one: (len(one.name), one.name))
        keys += [
            (one.node.name, one.id)
            for one in members
            if only_to in (None, one.membership.to) and one.is_selected(selector)
        ]
    return keys


def _members(fleet: Fleet, keys: Iterable[Key]) -> list[Member]:
    return [one for node, its in keys if node in fleet.nodes and (one := moves.member(fleet, fleet.nodes[node], its))]


def _parts(keys: Sequence[Key]) -> Iterable[Sequence[Key]]:
    return (keys[at : at + _IN_A_COMMIT] for at in range(0, len(keys), _IN_A_COMMIT))


def _is_bound_for(one: Member, pool: str) -> bool:
    return (one.membership.to or one.membership.pool) == pool


async def start(call: Call[Any, Any], keys: Sequence[Key], to: str) -> int:
    """How many were there, or on their way, already."""

    def command(part: Sequence[Key], fleet: Fleet, context: Context) -> int:
        moves.check_pool(fleet, to)
        members = _members(fleet, part)
        moves.move_members(fleet, context, members, to)
        return sum(_is_bound_for(one, to) for one in members)

    return sum([await call.write(partial(command, part)) for part in _parts(keys)])


async def cancel(call: Call[Any, Any], keys: Sequence[Key], to: str) -> None:
    def command(part: Sequence[Key], fleet: Fleet, context: Context) -> None:
        for one in _members(fleet, part):
            if one.membership.to == to:
                moves.move_members(fleet, context, [one], one.membership.pool)

    for part in _parts(keys):
        await call.write(partial(command, part))


async def wait_for(call: Call[Any, Any], keys: Sequence[Key], to: str, seconds: float) -> None:
    ledger, loop, left = call.service.ledger, asyncio.get_running_loop(), list(keys)
    deadline = loop.time() + min(seconds, LONGEST_WAIT)
    while left and loop.time() < deadline and not ledger.claims.closed:
        if any(one.membership.to == to for one in _members(await ledger.recent(), left[-_IN_A_COMMIT:])):
            await ledger.claims.wait(None, min(_LOOK_AGAIN_SECONDS, deadline - loop.time()))
        else:
            del left[-_IN_A_COMMIT:]
            await asyncio.sleep(0)


def state_now(to: str, fleet: Fleet, one: Member) -> str:
    return "waiting" if one.membership.to == to else "there" if one.membership.pool == to else "stays"


def state_if_moved(to: str, fleet: Fleet, one: Member) -> str:
    return "waiting" if one.membership.pool != to and moves.is_held(fleet, one.node, one.id) else "there"


async def outcome(
    call: Call[Any, Any], keys: Sequence[Key], to: str, state_of: Callable[[Fleet, Member], str], unchanged: int | None
) -> Moves:
    """Without `unchanged`, nothing has been changed yet."""
    counts: Counter[str] = Counter()
    listed: dict[str, list[Move]] = {"waiting": [], "stays": [], "there": []}
    for part in _parts(keys):
        await asyncio.sleep(0)
        fleet = await call.service.ledger.recent()
        for one in _members(fleet, part):
            counts[state := state_of(fleet, one)] += 1
            counts["unchanged"] += _is_bound_for(one, to)
            if len(listed[state]) < MOST_IN_A_PAGE:
                listed[state].append(view(fleet, one, to, state))
    return Moves(
        unchanged=counts["unchanged"] if unchanged is None else unchanged,
        there=counts["there"],
        waiting=counts["waiting"],
        stays=counts["stays"],
        devices=list(islice(chain(*listed.values()), MOST_IN_A_PAGE)),
    )


def view(fleet: Fleet, one: Member, to: str, state: str) -> Move:
    waits = state == "waiting"
    offers = fleet.offers.by("device", member_name(one.node.name, one.id)) if waits else ()
    # A request keeps its offer even when its build has failed, and so left no grant.
    held = [fleet.requests[offer.holder].claim for offer in offers if offer.holder and offer.holder in fleet.requests]
    held += [grant.claim for grant in moves.grants_on(one.node, one.id) if waits]
    claims = sorted((fleet.claims[its] for its in set(held) if its in fleet.claims), key=lambda c: (c.project, c.name))
    free = Counter(fleet.providers[offer.provider].label for offer in offers if offer.holder is None)
    return Move(
        node=one.node.name,
        device=one.name,
        device_id=one.id,
        gone=one.device is None,
        pool=one.membership.pool,
        state=state,
        to=to,
        claims=[
            Hold(
                project=c.project,
                claim=c.name,
                state=c.state,
                server=c.consumer and c.spec.labels.get("server"),
                resource_claim=c.consumer and c.spec.labels.get("resourceclaim"),
            )
            for c in claims
        ],
        offers=dict(sorted(free.items())),
    )
