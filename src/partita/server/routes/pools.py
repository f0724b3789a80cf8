"""Pools, and moving devices between them."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, to_builtins

from partita.api import LONGEST_WAIT, replies
from partita.api import pools as shown
from partita.core.attributes import check_where
from partita.core.errors import Invalid, NotFound, suggest
from partita.core.fleet import Fleet
from partita.core.inventory import NATIVE
from partita.core.moves import Member, add_pool, check_pool, delete_pool, member, set_rules
from partita.core.names import Name
from partita.core.pools import Pool, PoolChange, Selector, is_pattern
from partita.server import moves
from partita.server.paging import Paged
from partita.server.routing import ADMINS, USERS, Call, Query, Reply, route


class CancelQuery(Query, frozen=True):
    dry_run: Annotated[bool, Meta(description="Say what would happen, and change nothing.")] = False


class MoveQuery(CancelQuery, frozen=True):
    wait: Annotated[float, Meta(ge=0, description=f"Seconds; more than {LONGEST_WAIT} counts as that.")] = 0


class MovesQuery(Paged, frozen=True):
    pool: Annotated[Name, Meta(description="Only those into or out of this pool.")] | None = None


async def _pools(call: Call[Any, Any]) -> dict[str, shown.Pool]:
    present: Counter[str] = Counter()
    leaving: Counter[str] = Counter()
    arriving: Counter[str] = Counter()
    async for _, members in moves.every_member(call):
        for one in members:
            if one.device:
                present[one.membership.pool] += 1
            if one.membership.to:
                leaving[one.membership.pool] += 1
                arriving[one.membership.to] += 1
    made = (await call.service.ledger.recent()).pools
    found = {}
    for name in sorted({NATIVE, *made, *present, *leaving, *arriving}):
        pool = made.get(name)
        found[name] = shown.Pool(
            name=name,
            consumer=pool.consumer if pool else None,
            providers=pool.providers if pool else None,
            rules=[to_builtins(rule) for rule in pool.rules] if pool else [],
            devices=present[name],
            leaving=leaving[name],
            arriving=arriving[name],
        )
    return found


async def _pool(call: Call[Any, Any], name: str) -> shown.Pool:
    if name not in (found := await _pools(call)):
        raise NotFound(f"There is no pool {name!r}.{suggest(name, found)}")
    return found[name]


@route("GET", "/v1/pools", {200: replies.Page[shown.Pool]}, roles=USERS, query=Paged)
async def list_pools(call: Call[Paged, None]) -> Reply:
    """Pools, by name."""
    after = call.query.cursor(str) or ""
    return 200, call.query.page((pair for pair in (await _pools(call)).items() if pair[0] > after), lambda pool: pool)


@route("GET", "/v1/pools/{name}", {200: shown.Pool}, roles=USERS, errors=(404,))
async def get_pool(call: Call[Query, None]) -> Reply:
    """One pool."""
    return 200, await _pool(call, call.name)


@route("POST", "/v1/pools", {201: shown.Pool, 200: shown.Pool}, roles=ADMINS, body=Pool, errors=(404, 409))
async def create_pool(call: Call[Query, Pool]) -> Reply:
    """Make a pool. Its rules are for devices that are new from now on: the others have to be moved."""
    is_new = await call.write(partial(add_pool, pool=call.body))
    return 201 if is_new else 200, await _pool(call, call.body.name)


@route("PUT", "/v1/pools/{name}", {200: shown.Pool}, roles=ADMINS, body=PoolChange, errors=(404,))
async def change_pool(call: Call[Query, PoolChange]) -> Reply:
    """Replace a pool's rules for new devices. No device moves."""
    await call.write(partial(set_rules, name=call.name, rules=call.body.rules))
    return 200, await _pool(call, call.name)


@route("DELETE", "/v1/pools/{name}", {204: None}, roles=ADMINS, errors=(404, 409))
async def remove_pool(call: Call[Query, None]) -> Reply:
    """Delete a pool that has no devices, and none on their way."""
    await call.write(partial(delete_pool, name=call.name))
    return 204, None


def _check(fleet: Fleet, selector: Selector) -> None:
    check_where(selector.where, ("where",))
    for name in selector.nodes:
        if not is_pattern(name):
            fleet.node(name)
    known = fleet.index.attribute_keys() if selector.where else ()
    # A misspelt key passes `not` on every device.
    if (key := next((key for key in selector.where if key not in known), None)) is not None:
        raise NotFound(f"No device has an attribute {key!r}.{suggest(key, known)}")


@route(
    "POST",
    "/v1/pools/{name}/move",
    {200: shown.Moves, 202: shown.Moves},
    roles=ADMINS,
    query=MoveQuery,
    body=Selector,
    errors=(404,),
)
async def move_devices(call: Call[MoveQuery, Selector]) -> Reply:
    """Move the selected devices into this pool. They take no new grants from now on.

    202 while any of them waits for claims to end, or for offers to be withdrawn. It is safe to repeat.
    """
    to = call.name
    if call.body == Selector():
        raise Invalid("say which devices, by `nodes`, `devices` or `where`; the node `*` stands for all")
    check_pool(fleet := await call.read(), to)
    _check(fleet, call.body)
    del fleet
    if not (keys := await moves.selected(call, call.body)):
        raise NotFound("No device matches, so nothing was moved.")
    if call.query.dry_run:
        return 200, await moves.outcome(call, keys, to, partial(moves.state_if_moved, to), None)
    unchanged = await moves.start(call, keys, to)
    await moves.wait_for(call, keys, to, call.query.wait)
    outcome = await moves.outcome(call, keys, to, partial(moves.state_now, to), unchanged)
    return 202 if outcome.waiting else 200, outcome


@route(
    "POST", "/v1/pools/{name}/cancel", {200: shown.Moves}, roles=ADMINS, query=CancelQuery, body=Selector, errors=(404,)
)
async def cancel_moves(call: Call[CancelQuery, Selector]) -> Reply:
    """Cancel the selected devices' moves into this pool. An empty selector cancels all of them."""
    to = call.name
    _check(await call.read(), call.body)
    if not (keys := await moves.selected(call, call.body, only_to=to)):
        check_pool(await call.read(), to)
        raise NotFound(f"No {'' if call.body == Selector() else 'such '}device is moving to {to}.")
    if call.query.dry_run:
        return 200, await moves.outcome(call, keys, to, lambda fleet, one: "stays", 0)
    await moves.cancel(call, keys, to)
    return 200, await moves.outcome(call, keys, to, partial(moves.state_now, to), 0)


@route("GET", "/v1/moves", {200: replies.Page[shown.Move]}, roles=("admin", "reader"), query=MovesQuery)
async def list_moves(call: Call[MovesQuery, None]) -> Reply:
    """The moves under way, each with what it waits for."""
    after = call.query.cursor(str) or ""
    fleet = await call.read()

    def keyed() -> Iterator[tuple[str, Member | None]]:
        for name, one in fleet.memberships.after(after):
            node, _, device_id = name.partition("/")
            is_asked = one.to and call.query.pool in (None, one.pool, one.to)
            yield name, member(fleet, fleet.nodes[node], device_id) if is_asked else None

    return 200, call.query.page(keyed(), lambda one: moves.view(fleet, one, one.membership.to or "", "waiting"))
