"""Says why a claim has no room: how many devices fell at each test, and what would help."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from partita.core.allocator.index import Index
from partita.core.allocator.need import Need
from partita.core.allocator.search import STEP_BUDGET, place, room_name
from partita.core.allocator.state import State
from partita.core.allocator.stock import ClosedShelf
from partita.core.allocator.sweep import Budget
from partita.core.allocator.views import EVERY_DEVICE, Filter
from partita.core.attributes import describe
from partita.core.devices import Node
from partita.core.errors import TooComplex, suggest
from partita.core.requests import ClaimSpec

_PLURALS = {"is": "are", "has": "have", "does": "do", "holds": "hold"}


def explain(index: Index, spec: ClaimSpec, nodes: Sequence[Node] | None) -> list[str]:
    """Call only for a claim that `place` found no room for."""
    census = index.census(EVERY_DEVICE, nodes)
    if not census:
        return ["No device has been reported" + (" yet." if nodes is None else " on the nodes that the claim names.")]
    wanted: Counter[Need] = Counter()
    for request in spec.requests:
        wanted[index.need(request, spec.use)] += request.count

    reasons: list[str] = []
    for need, count in wanted.items():
        request = replace(need.request, count=count)
        if unknown := _unknown_name(index, need):
            reasons.append(unknown)
        elif place(index, replace(spec, requests=(replace(request, count=1),), same=(), distinct=()), nodes) is None:
            reasons += _unknown_keys(index, list(request.where))
            total = sum(census.values())
            reasons += [_sentence(str(request), n, total, why) for why, n in _falls(index, need, nodes).most_common()]
        elif (name := room_name(need)) and (most := _most_on_a_node(index, name, nodes)) < count:
            reasons.append(
                f"{request}: a claim is granted on one node, and the most that any has room for is {most}. "
                "Ask for fewer, or make several claims."
            )
    return reasons or _unknown_keys(index, [*spec.same, *spec.distinct]) or [_together(index, spec, nodes)]


def _sentence(subject: str, n: int, total: int, why: str) -> str:
    if n > 1:
        why = re.sub(r"^\w+", lambda verb: _PLURALS.get(verb[0], verb[0]), why)
        why = re.sub(r"\bits\b", "their", why)
    which = "the one device" if total == 1 else f"all {total} devices" if n == total else f"{n} of {total} devices"
    return f"{subject}: {which} {why}."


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
    everyone = index.census(EVERY_DEVICE, nodes)
    models_by_filter: dict[Filter, set[str]] = {}
    for shelf, n in everyone.items():
        digest = shelf.setup.model.digest
        if digest in need.unfit:
            falls[need.unfit[digest]] += n
        else:
            loosest = min(need.filters[digest].values(), key=lambda filter: len(filter.tests))
            models_by_filter.setdefault(loosest, set()).add(digest)

    for filter, digests in models_by_filter.items():
        left = {shelf: n for shelf, n in everyone.items() if shelf.setup.model.digest in digests}
        tests = list(filter.tests.items())
        for i, (key, test) in enumerate(tests, 1):
            passing = {s: n for s, n in index.census(Filter(dict(tests[:i])), nodes).items() if s in left}
            falls[f"does not pass {describe(key, test)}"] += sum(left.values()) - sum(passing.values())
            left = passing
        for shelf, n in left.items():
            falls[_no_room(shelf, tuple(need.filters[shelf.setup.model.digest]), need.function)] += n
    return +falls


@lru_cache(maxsize=8192)
def _no_room(shelf: State | ClosedShelf, profiles: tuple[str, ...], function: str | None) -> str:
    setup = shelf.setup
    allowed = [name for name in profiles if name in setup.allowed]
    if not allowed:
        return f"is not allowed the layout {setup.model.profiles[profiles[0]].layout} by the operator"
    if setup.fixed and function is None:
        return "is never reprogrammed (programming: fixed), so only loaded functions can be claimed"
    if isinstance(shelf, ClosedShelf):
        return shelf.why.value
    if setup.fixed:
        return f"has no free unit of {function} loaded, and may not be reprogrammed (programming: fixed)"
    if not shelf.rooms:
        return "is full"
    allowed = [name for name in allowed if setup.allowed[name].layout == shelf.layout]
    if not allowed:
        return f"is in layout {shelf.layout} until its last claim is released"
    name = min(allowed, key=setup.model.sizes.__getitem__)
    return _no_room_for(shelf, name) + (f", and no free unit of {function}" if function else "")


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
        return f"has its maximum of {model.limits[name]} {name}"
    for counter, amount in clear[0].consumes:
        if state.used.get(counter, 0) + amount > model.counters[counter]:
            return f"has too little of the counter {counter} left for {name}"
    return "has room only in profiles that do not pass `where`"


def _most_on_a_node(index: Index, name: str, nodes: Sequence[Node] | None) -> int:
    if nodes is None:
        return max((n for n, _ in index.rooms.levels(name, 1)), default=0)
    return max(index.rooms.of(node).get(name, 0) for node in nodes)


def _together(index: Index, spec: ClaimSpec, nodes: Sequence[Node] | None) -> str:
    constraints = {"same": spec.same, "distinct": spec.distinct}
    if spec.same or spec.distinct:
        try:
            fits = place(index, replace(spec, same=(), distinct=()), nodes, budget=Budget(STEP_BUDGET / 10))
        except TooComplex:
            fits = None
        if fits:
            named = " and ".join(f"`{word}: [{', '.join(keys)}]`" for word, keys in constraints.items() if keys)
            return f"There is room on node {fits[0].device.node.name}, but no node has it in a way that meets {named}."
    asked = " and ".join(map(str, spec.requests[:8])) + (" and the rest" if len(spec.requests) > 8 else "")
    return (
        f"There is room for some of it, but no one node has room for all of {asked} at once. "
        "Ask for less, or make several claims."
    )
