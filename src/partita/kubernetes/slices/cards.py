"""A card as Kubernetes may use it: what names mean on it, and who holds what."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from typing import NamedTuple

from msgspec.structs import replace

from partita.core.allocator.stock import Stock, carried, stock_of
from partita.core.claims import Grant
from partita.core.devices import Closed, Device, Node
from partita.core.fleet import Fleet
from partita.core.model import Partition
from partita.core.moves import membership_of
from partita.core.pools import KUBERNETES
from partita.kubernetes.slices import names
from partita.kubernetes.slices.abilities import Abilities
from partita.kubernetes.slices.menus import Load
from partita.kubernetes.slices.parts import Part, Shape, Site
from partita.kubernetes.slices.subsets import Basis


class Named(NamedTuple):
    card_id: str
    # None if the card has gone, or its model has no such partition.
    part: Part | None


def resolve(fleet: Fleet, node: Node, wanted: Collection[str]) -> dict[str, Named]:
    """Without the names that mean nothing here."""
    stems = {names.stem(*one): one for one in _shapes(node)} if wanted else {}
    found = {}
    for name in wanted:
        if (pieces := names.split(name)) and pieces[0] in stems:
            (card_id, shape), (_, number, unit) = stems[pieces[0]], pieces
            device, start = node.devices.get(card_id), number if shape.positioned else None
            partition = device.model.partition(shape.profile, start) if device else None
            part = Part(partition, number, shape.bitstream, shape.function, unit) if partition else None
            is_exact = part and (unit is None) == (shape.function is None) and names.device_name(card_id, part) == name
            found[name] = Named(card_id, part if is_exact else None)
    return found


def _shapes(node: Node) -> Iterator[tuple[str, Shape]]:
    for grant in node.grants.values():
        yield grant.device_id, _part(grant, grant.partition).shape
    for card_id, device in node.devices.items():
        profiles = device.model.profiles
        yield from ((card_id, Shape(name, bool(profile.starts))) for name, profile in profiles.items())
        for function, by_profile in device.shelves[0].setup.images.items():
            for name, images in by_profile.items():
                yield from ((card_id, Shape(name, bool(profiles[name].starts), one.name, function)) for one in images)


def is_ours(fleet: Fleet, device: Device) -> bool:
    pool = fleet.pools.get(membership_of(device).pool)
    return pool is not None and pool.consumer == KUBERNETES


def why_closed(fleet: Fleet, device: Device) -> Closed | None:
    if not is_ours(fleet, device):
        return Closed.OTHER_POOL
    return fleet.closed_to_its_pool(device) or (None if stock_with(fleet, device, device.grants) else Closed.MISFIT)


def stock_with(fleet: Fleet, device: Device, grants: Sequence[Grant]) -> Stock | None:
    """If it had only these of its grants."""
    twin = copy(device)
    twin.grants, twin.report = tuple(grants), replace(device.report, foreign=tuple(device.foreign()))
    return stock_of(twin, device.shelves[0].setup, fleet.bitstreams)


def bare_basis(fleet: Fleet, device: Device, abilities: Abilities) -> Basis:
    """As if nothing were held."""
    loads = frozenset(
        Load(entry.profile, entry.instance if entry.start is None else entry.start, bitstream.name)
        for entry in device.report.loaded
        if (bitstream := fleet.bitstreams.in_region(device.model, entry))
    )
    return Basis(device.shelves[0].setup, loads, abilities)


def holdings(fleet: Fleet, device: Device, abilities: Abilities, allocated: Sequence[Part]) -> tuple[Basis, list[Part]]:
    """Of an open card: what is held outside Kubernetes' allocations, and those as the ledger counts them."""
    model = device.model
    # A clean-up takes a moment, and a claim that meets one waits for it.
    lasting = [grant for grant in device.grants if grant.trouble or not grant.releasing]
    unmatched: dict[object, list[Part]] = {}
    for part in allocated:
        unmatched.setdefault(_likeness(device, part), []).append(part)
    ours, outside = [], []
    # The ledger counts a region as its first grant has it.
    regions: dict[Site, Partition] = {}
    for grant in lasting:
        regions.setdefault(_site(grant.partition, grant.instance), carried(model, grant) or grant.partition)
    for grant in sorted(lasting, key=lambda grant: grant.releasing):
        partition = regions[_site(grant.partition, grant.instance)] if grant.function else carried(model, grant)
        part = _part(grant, partition or grant.partition)
        if fleet.claims[grant.claim].consumer == KUBERNETES and (alike := unmatched.get(_likeness(device, part))):
            ours.append(alike.pop()._replace(partition=part.partition))
        else:
            outside.append(part)
    for one in device.foreign():
        if partition := model.partition(one.profile, one.start):
            outside.append(Part(partition, one.instance if one.start is None else one.start))

    stock = stock_with(fleet, device, lasting)
    shut = {_site(one.partition, one.instance) for one in (stock.busy if stock else ()) if one.bitstream is None}
    # Built under another model, it may take more than the parts of the menu say.
    grown = {p.site for p in (*ours, *outside) if p.partition != model.partition(p.site[0], p.partition.start)}
    shared = {part.site for part in ours if part.bitstream} | {part.site for part in outside}
    sealed = {part.site for part in ours} & (grown | shut & shared)
    shut |= grown
    basis = bare_basis(fleet, device, abilities)._replace(
        outside=_apart(device, outside, shut, sealed), sealed=frozenset(sealed)
    )
    return basis, [*ours, *(part for parts in unmatched.values() for part in parts)]


def _apart(device: Device, outside: Sequence[Part], shut: set[Site], sealed: set[Site]) -> tuple[Part, ...]:
    """Each holding once. A region that gives no more units is held whole."""
    parts, counts = set(), Counter[str]()
    for part in sorted(outside, key=lambda part: (part.key, part.partition.consumes)):
        if _is_counted(device, part.partition):
            counts[part.partition.profile] += 1
            parts.add(Part(part.partition, -counts[part.partition.profile]))
        elif part.site not in sealed:
            parts.add(Part(part.partition, part.number) if part.site in shut else part)
    return tuple(sorted(parts, key=lambda part: part.key))


def _is_counted(device: Device, partition: Partition) -> bool:
    """The ledger only counts partitions that have no position and are no region, so any stands for any other."""
    return partition.start is None and device.model.profiles[partition.profile].region is None


def _likeness(device: Device, part: Part) -> object:
    return part.partition.profile if _is_counted(device, part.partition) else part.key


def _site(partition: Partition, instance: int) -> Site:
    return partition.profile, instance if partition.start is None else partition.start


def _part(grant: Grant, partition: Partition) -> Part:
    return Part(partition, _site(partition, grant.instance)[1], grant.bitstream, grant.function, grant.unit)
