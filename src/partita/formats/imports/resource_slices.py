"""Kubernetes' ResourceSlices, as `kubectl get` prints them: counters beside the devices, or in slices of their own."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, field
from msgspec.structs import astuple

from partita.core.attributes import Attributes, Value
from partita.core.errors import Invalid, Path
from partita.core.names import NodeName, Text, Word
from partita.formats.imports.cards import (
    DRIVER_KEY,
    Card,
    Part,
    Quantity,
    amount_of,
    capacity_of,
    card_name,
    connected,
    unreserved,
)
from partita.formats.imports.own_slices import DRIVER
from partita.formats.omissions import Omissions
from partita.formats.typed import convert, quoted

_VERSIONS = tuple(f"resource.k8s.io/{version}" for version in ("v1", "v1beta2", "v1beta1"))
_NVIDIA = "gpu.nvidia.com"
# The attributes that name a part's card.
_CARD_KEYS = {_NVIDIA: ("parentUUID", "resource.kubernetes.io/pciBusID"), DRIVER: ("card",)}
_MEMORY_SLICE = re.compile(r"memorySlice[0-9]+")


class _Strict(Struct, forbid_unknown_fields=True, rename="camel"):
    """A field that is not known here might change what can be allocated."""


_Texts = Annotated[list[Text], Meta(max_length=1024)]


class _Attribute(_Strict):
    string: Text | None = None
    version: Text | None = None
    bool_: bool | None = field(default=None, name="bool")
    int_: int | None = field(default=None, name="int")
    strings: _Texts | None = None
    versions: _Texts | None = None
    bools: list[bool] | None = None
    ints: list[int] | None = None


class _Counter(_Strict):
    value: Quantity


class _Capacity(_Counter):
    # It applies only with allowMultipleAllocations.
    request_policy: Any = None


class _CounterSet(_Strict):
    name: Word
    counters: dict[Word, _Counter] | None = None


class _Consumption(_Strict):
    counter_set: Word
    counters: dict[Word, _Counter] | None = None
    compatibility_groups: Any = None


class _Taint(Struct):
    key: Word
    effect: Word


class _Basic(_Strict):
    attributes: dict[Word, _Attribute] | None = None
    capacity: dict[Word, _Capacity] | None = None
    consumes_counters: list[_Consumption] | None = None
    node_name: NodeName | None = None
    node_selector: Any = None
    all_nodes: bool | None = None
    taints: list[_Taint] | None = None
    allow_multiple_allocations: bool | None = None
    node_allocatable_resource_mappings: Any = None
    # How a pod waits for the device, and not what the device is.
    binds_to_node: Any = None
    binding_conditions: Any = None
    binding_failure_conditions: Any = None


class _Device(_Basic, kw_only=True):
    name: Word
    # v1beta1 has all the rest in here.
    basic: _Basic | None = None


class _Pool(_Strict):
    name: Word
    resource_slice_count: int
    generation: int = 0


class _Spec(_Strict):
    driver: Word
    pool: _Pool
    node_name: NodeName | None = None
    node_selector: Any = None
    all_nodes: bool | None = None
    per_device_node_selection: bool | None = None
    devices: list[_Device] | None = None
    shared_counters: list[_CounterSet] | None = None


class _Object(Struct, rename="camel"):
    """The API leaves the kind and version out of a list's items."""

    api_version: Text = _VERSIONS[0]
    kind: Text = "ResourceSlice"
    metadata: dict[str, Any] | None = None
    items: list[Any] | None = None
    spec: Any = None


class _Slice(NamedTuple):
    spec: _Spec
    path: Path


class _Set(NamedTuple):
    """A counter set. Its name is unique in the pool."""

    name: str
    totals: dict[str, Fraction]


def read_slices(documents: Iterable[tuple[object, Path]], omissions: Omissions) -> tuple[list[str], list[Card]]:
    """The nodes' names, and their cards."""
    pools: dict[tuple[str, str], list[_Slice]] = {}
    for data, path in documents:
        for one in _slices(data, path, omissions):
            pools.setdefault((one.spec.driver, one.spec.pool.name), []).append(one)
    if not pools:
        raise Invalid("the file has no ResourceSlices")
    nodes: list[str] = []
    cards: list[Card] = []
    for (driver, name), slices in pools.items():
        generation = max(one.spec.pool.generation for one in slices)
        newest = [one for one in slices if one.spec.pool.generation == generation]
        what = f"the pool {name} of {driver}"
        if len(newest) < len(slices):
            omissions.notes.append(f"the slices of {what} from before its generation {generation}")
        nodes += [one.spec.node_name for one in newest if one.spec.node_name]
        cards += _cards(driver, what, newest, omissions)
        if len(newest) < (expected := max(one.spec.pool.resource_slice_count for one in newest)):
            omissions.refused.append(f"the rest of {what}: the file has {len(newest)} of its {expected} slices")
    return [*nodes, *(card.node for card in cards)], cards


def _slices(data: object, path: Path, omissions: Omissions) -> Iterator[_Slice]:
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from _slices(item, (*path, index), omissions)
        return
    found = convert(data, _Object, path)
    metadata = found.metadata or {}
    if found.kind.endswith("List") or found.items is not None:
        if metadata.get("continue"):
            omissions.refused.append("the rest of the list: the file has only one page of it")
        yield from _slices(found.items or [], (*path, "items"), omissions)
    elif found.kind != "ResourceSlice":
        omissions.refused.append(f"the {found.kind} {quoted(str(metadata.get('name')))}: it is no ResourceSlice")
    elif found.api_version not in _VERSIONS:
        raise Invalid(f"expected {', '.join(_VERSIONS)}, not {quoted(found.api_version)}", (*path, "apiVersion"))
    else:
        yield _Slice(convert(found.spec, _Spec, (*path, "spec")), (*path, "spec"))


def _cards(driver: str, pool: str, slices: Sequence[_Slice], omissions: Omissions) -> Iterator[Card]:
    own, shared = _counter_sets(slices)
    totals = {one.name: one.totals for sets in own for one in sets.values()}
    parts: list[tuple[str, Part]] = []
    names = set()
    for one, sets in zip(slices, own, strict=True):
        for index, entry in enumerate(one.spec.devices or ()):
            path = (*one.path, "devices", index)
            if entry.name in names:
                raise Invalid(f"{pool} has the device {quoted(entry.name)} twice", (*path, "name"))
            names.add(entry.name)
            device, path = (entry.basic, (*path, "basic")) if entry.basic else (entry, path)
            part, node = _part(driver, entry.name, device, path), device.node_name or one.spec.node_name
            why = _obstacle(device) or _consume(part, device, sets, shared, path)
            if driver == DRIVER and part.attributes.get("card") == "":
                omissions.notes.append(f"the device {entry.name} in {pool}, whose card has gone")
            elif why or node is None:
                omissions.refused.append(f"the device {entry.name} in {pool}: {why or 'it is not on one node'}")
            else:
                parts.append((node, part))
    for group in connected((pair, _ties(driver, *pair)) for pair in parts):
        node, its = group[0][0], [part for _, part in group]
        if others := {other for other, _ in group} - {node}:
            why = f"it shares counters with devices of other nodes, among {node} and {min(others)}"
            omissions.refused += [f"the device {part.name} in {pool}: {why}" for part in its]
            continue
        used = dict.fromkeys(name for part in its for name, _ in part.consumes)
        card = Card(node, card_name(its), driver.partition(".")[0] or "device", its, driver=driver)
        card.totals = {(name, counter): total for name in used for counter, total in totals[name].items()}
        yield _as_nvidia_means_it(card) if driver == _NVIDIA else card


def _counter_sets(slices: Sequence[_Slice]) -> tuple[list[dict[str, _Set]], dict[str, _Set | None]]:
    """Those of each slice, and those of the pool. In 1.34 two slices may use one name, each for its own devices."""
    own: list[dict[str, _Set]] = []
    shared: dict[str, _Set | None] = {}
    for number, one in enumerate(slices):
        own.append({})
        for index, entry in enumerate(one.spec.shared_counters or ()):
            path = (*one.path, "sharedCounters", index)
            if entry.name in own[-1]:
                raise Invalid(f"duplicate counter set {quoted(entry.name)}", (*path, "name"))
            name = f"{entry.name} of slice {number}" if entry.name in shared else entry.name
            own[-1][entry.name] = _Set(name, _amounts(entry.counters, path))
            shared[entry.name] = None if entry.name in shared else own[-1][entry.name]
    return own, shared


def _amounts(counters: dict[str, _Counter] | None, path: Path) -> dict[str, Fraction]:
    return {name: amount_of(one.value, (*path, "counters", name, "value")) for name, one in (counters or {}).items()}


def _part(driver: str, name: str, device: _Basic, path: Path) -> Part:
    attributes: Attributes = {}
    for key, one in (device.attributes or {}).items():
        values: list[Value] = [value for value in astuple(one) if value is not None]
        if len(values) != 1:
            raise Invalid("needs one value, such as a `string`, `int`, `bool` or `version`", (*path, "attributes", key))
        attributes[key.removeprefix(f"{driver}/")] = values[0]
    capacities = {}
    for key, capacity in (device.capacity or {}).items():
        short = key.removeprefix(f"{driver}/")
        value = capacity_of(capacity.value, (*path, "capacity", key, "value"))
        capacities[f"capacity/{short}" if short in attributes else short] = value
    return Part(name, unreserved(attributes, driver), unreserved(capacities, driver) | {DRIVER_KEY: driver}, {})


def _obstacle(device: _Basic) -> str | None:
    if taint := next((one for one in device.taints or () if one.effect != "None"), None):
        return f"it has the taint {taint.key}"
    if device.allow_multiple_allocations:
        return "it has allowMultipleAllocations, and a partition has one owner"
    if device.node_allocatable_resource_mappings:
        return "it has nodeAllocatableResourceMappings"
    return "it has compatibilityGroups" if any(c.compatibility_groups for c in device.consumes_counters or ()) else None


def _consume(
    part: Part, device: _Basic, own: dict[str, _Set], shared: dict[str, _Set | None], path: Path
) -> str | None:
    """Fills in what the part consumes, or says why that cannot be known."""
    for index, entry in enumerate(device.consumes_counters or ()):
        amounts = _amounts(entry.counters, (*path, "consumesCounters", index))
        if (found := own.get(entry.counter_set) or shared.get(entry.counter_set)) is None:
            return f"the pool has {'more than one' if entry.counter_set in shared else 'no'} set {entry.counter_set}"
        for counter, amount in amounts.items():
            if counter not in found.totals:
                return f"the set {entry.counter_set} has no counter {counter}"
            part.consumes[found.name, counter] = part.consumes.get((found.name, counter), 0) + amount
    return None


def _ties(driver: str, node: str, part: Part) -> Iterator[Hashable]:
    """What the parts of one card have in common."""
    yield from {name for name, _ in part.consumes}
    for key in _CARD_KEYS.get(driver, ()):
        if key in part.attributes:
            yield node, key, repr(part.attributes[key])


def _as_nvidia_means_it(card: Card) -> Card:
    """Static MIG devices give their positions as capacities. A card is passed to a VM or used on the host, not both."""
    places = [(part, key) for part in card.parts for key in part.capacities if _MEMORY_SLICE.fullmatch(key)]
    if not card.totals and len({key for _, key in places}) == len(places):
        for part, key in places:
            del part.capacities[key]
            part.consumes[card.name, key] = card.totals[card.name, key] = Fraction(1)
    for part in card.parts:
        if part.attributes.get("type") == "vfio":
            part.profile, part.layout, part.uses = "vfio", "vfio", ("vm",)
        elif part.attributes.get("type") == "gpu":
            part.profile, card.name = "whole", part.name
    return card
