"""Says why a claim has no room: how many devices fell at each test, and what would help."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from partita.core.allocator.index import Index
from partita.core.allocator.need import Need, size_of
from partita.core.allocator.search import STEP_BUDGET, place
from partita.core.allocator.state import PROFILE, State
from partita.core.allocator.stock import ClosedShelf
from partita.core.allocator.sweep import Budget
from partita.core.allocator.views import EVERY_DEVICE, Filter
from partita.core.attributes import describe
from partita.core.devices import Node
from partita.core.errors import TooComplex, suggest
from partita.core.requests import ClaimSpec

_ENOUGH_REASONS = 32
_MOST_LISTED = 8
_PLURALS = {"is": "are", "has": "have", "does": "do", "holds": "hold"}


def explain(index: Index, spec: ClaimSpec, nodes: Sequence[Node] | None) -> list[str]:
    """Call only for a claim that `place` found no room for."""
    if not index.tally(EVERY_DEVICE, nodes, _model):
        return ["No device has been reported" + (" yet." if nodes is None else " on the nodes that the claim names.")]
    wanted: Counter[Need] = Counter()
    for request in spec.requests:
        wanted[index.need(request, spec)] += request.count

    reasons: list[str] = []
    # The refusal stands, however little can be said of it in these steps.
    budget = Budget(STEP_BUDGET / 2, index.pace)
    with suppress(TooComplex):
        for need, count in wanted.items():
            if len(reasons) < _ENOUGH_REASONS:
                reasons += _alone(index, spec, nodes, need, count, budget)
    keys = [key for key in (*spec.same, *spec.distinct) if key != "device"]
    return list(dict.fromkeys(reasons)) or _unknown_keys(index, keys) or [_together(index, spec, nodes)]


def _alone(
    index: Index, spec: ClaimSpec, nodes: Sequence[Node] | None, need: Need, count: int, budget: Budget
) -> list[str]:
    """Why the need would be refused even if nothing else were asked for."""
    request = replace(need.request, count=count)
    if unknown := _unknown_name(index, need):
        return [unknown]
    one = replace(spec, requests=(replace(request, count=1),), same=(), distinct=())
    if place(index, one, nodes, budget=budget) is None:
        falls = _falls(index, need, nodes)
        commonest = sorted(falls, key=lambda why: (-falls[why], why))
        counted = [_sentence(str(request), falls[why], falls.total(), why) for why in commonest]
        return _unknown_keys(index, list(request.where)) + counted
    if need.room and (most := _most_on_a_node(index, need.room, nodes)) < count:
        return [
            (
                f"{request}: a claim is granted on one node, and no node has room for more than {most}. "
                "Ask for fewer, or make several claims."
            )
        ]
    return []


def _sentence(subject: str, n: int, total: int, why: str) -> str:
    if n > 1:
        verb, rest = why.split(" ", 1)
        # What follows "does not pass" is the user's own text.
        why = _PLURALS.get(verb, verb) + " " + (rest if verb == "does" else re.sub(r"\bits\b", "their", rest))
    every = {1: "the one device", 2: "both devices"}.get(total, f"all {total} devices")
    return f"{subject}: {every if n == total else f'{n} of {total} devices'} {why}."


def _unknown_name(index: Index, need: Need) -> str | None:
    profile, function = need.request.profile, need.request.function
    profiles = {name for model in index.models.values() for name in model.profiles}
    functions = {name for bitstream in index.bitstreams.values() for name in bitstream.functions}
    if profile is not None and profile not in profiles:
        hint = " There is a function of that name." if profile in functions else suggest(profile, profiles)
        return f"No device in the fleet has a profile {profile!r}.{hint}"
    if function is not None and function not in functions:
        hint = " There is a profile of that name." if function in profiles else suggest(function, functions)
        return f"No bitstream gives a function {function!r}.{hint}"
    return None


def _unknown_keys(index: Index, keys: Sequence[str]) -> list[str]:
    known = index.attribute_keys()
    return [f"No device has an attribute {key!r}.{suggest(key, known)}" for key in keys if key not in known]


def _falls(index: Index, need: Need, nodes: Sequence[Node] | None) -> Counter[str]:
    """Each device is counted once, at the first test that it fails."""
    falls: Counter[str] = Counter()
    where = need.request.where
    everyone = index.tally(EVERY_DEVICE, nodes, _model)
    models_by_keys: dict[tuple[str, ...], list[str]] = {}
    for digest, n in everyone.items():
        if digest in need.unfit:
            falls[need.unfit[digest]] += n
        else:
            # A device falls at a test only if no profile could answer it instead.
            keys = [key for key in where if all(key in filter.tests for filter in need.filters[digest].values())]
            models_by_keys.setdefault(tuple(keys), []).append(digest)

    for asked, digests in models_by_keys.items():
        left, filter = sum(everyone[digest] for digest in digests), EVERY_DEVICE
        for i, key in enumerate(asked, 1):
            filter = Filter({key: where[key] for key in asked[:i]})
            by_model = index.tally(filter, nodes, _model)
            passing = sum(by_model[digest] for digest in digests)
            falls[f"does not pass {describe(key, where[key])}"] += left - passing
            left = passing
        profiles = frozenset((digest, tuple(need.filters[digest])) for digest in digests)
        falls.update({why: n for why, n in index.tally(filter, nodes, _why, profiles, need.function).items() if why})
    return +falls


def _model(shelf: State | ClosedShelf) -> str:
    return shelf.setup.model.digest


def _why(
    shelf: State | ClosedShelf, profiles: frozenset[tuple[str, tuple[str, ...]]], function: str | None
) -> str | None:
    """None for a device of a model that `profiles` leaves out."""
    return next((_no_room(shelf, names, function) for digest, names in profiles if digest == _model(shelf)), None)


@lru_cache(maxsize=8192)
def _no_room(shelf: State | ClosedShelf, profiles: tuple[str, ...], function: str | None) -> str:
    setup = shelf.setup
    smallest_first = sorted(profiles, key=lambda name: size_of(setup.model, name))
    allowed = [name for name in smallest_first if name in setup.allowed]
    if not allowed:
        return f"is not allowed to use the layout {setup.model.profiles[smallest_first[0]].layout}"
    if setup.fixed and function is None:
        return "is never reprogrammed (programming: fixed), so only loaded functions can be claimed"
    if isinstance(shelf, ClosedShelf):
        return shelf.words
    no_unit = f", with no suitable unit of {function} free" if function else ""
    if setup.fixed:
        return f"is never reprogrammed (programming: fixed){no_unit}"
    if function and function not in setup.images:
        return f"does not hold {function}, whose bitstream is programmed offline"
    if not shelf.rooms:
        return f"is full{no_unit}"
    if any(PROFILE + name in shelf.rooms for name in allowed):
        return "has room only in profiles that do not pass `where`"
    allowed = [name for name in allowed if setup.allowed[name].layout == shelf.layout]
    if not allowed:
        return f"is in layout {shelf.layout}, which can change only when a device is empty"
    return _no_room_for(shelf, allowed[0]) + no_unit


def _no_room_for(state: State, name: str) -> str:
    model = state.model
    partitions = model.partitions[name].values()
    clear = [partition for partition in partitions if not partition.mask & state.mask]
    if not clear:
        if model.slots - state.mask.bit_count() < model.profiles[name].size:
            return f"has too few free slots for {name}"
        starts = ", ".join(str(partition.start) for partition in partitions)
        return f"has enough free slots, but not at a position where {name} can start ({starts})"
    if state.counts.get(name, 0) >= model.limits[name]:
        return f"has reached the maximum of {model.limits[name]} x {name}"
    counter = next(c for c, amount in clear[0].consumes if state.used.get(c, 0) + amount > model.counters[c])
    return f"has too little of the counter {counter} left for {name}"


def _most_on_a_node(index: Index, name: str, nodes: Sequence[Node] | None) -> int:
    if nodes is None:
        return max((n for n, _ in index.rooms.levels(name, 1)), default=0)
    return max(index.rooms.of(node).get(name, 0) for node in nodes)


def _together(index: Index, spec: ClaimSpec, nodes: Sequence[Node] | None) -> str:
    constraints = {"same": spec.same, "distinct": spec.distinct}
    named = " and ".join(f"`{word}: [{', '.join(keys)}]`" for word, keys in constraints.items() if keys)
    budget = Budget(STEP_BUDGET / 10, index.pace)
    try:
        if named and (fits := place(index, replace(spec, same=(), distinct=()), nodes, (), budget)):
            return f"There is room on node {fits[0].device.node.name}, but no node has it in a way that meets {named}."
        condition = ""
    except TooComplex:
        condition = f" in a way that meets {named}"
    asked = [str(request) for request in spec.requests[:_MOST_LISTED]]
    if len(spec.requests) > _MOST_LISTED:
        asked.append(f"{len(spec.requests) - _MOST_LISTED} more")
    what = asked[0] if len(asked) == 1 else f"these together ({'; '.join(asked)})"
    return f"No single node has room for {what}{condition}. Ask for less, or make several claims."
