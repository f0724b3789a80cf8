"""Changing a node's offers.

The scheduler knows counts and not places, so offers may move freely while no provider has fewer. Anything else takes
three steps, each stored before the next: mark offers as withdrawn, lower their provider outside, and only then drop
them and use their capacity.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from partita.core.changes import Context
from partita.core.devices import Node
from partita.core.fleet import Fleet
from partita.core.moves import finish_move
from partita.core.offers import Offer, Provider, Shape
from partita.core.planning.cutting import Demand, ShapesOf, Unit, cut

# A device's id, a start, an instance, a bitstream and a unit.
_Place = tuple[str, int | None, int, str | None, int | None]


class Naming(NamedTuple):
    shapes_of: ShapesOf
    # For a shape that the node has no provider of yet.
    provider_for: Callable[[Fleet, Node, Shape], Provider]


class Standing(NamedTuple):
    """What the scheduler should be told of a provider."""

    provider: Provider
    total: int
    # By offer. Once it has been told, they can go.
    withdrawals: dict[str, str]


def standings(fleet: Fleet, node: str) -> dict[str, Standing]:
    """By provider. Taken offers count, since the scheduler has allocated them."""
    offers = fleet.offers.by("node", node)
    totals = Counter(offer.provider for offer in offers if offer.withdrawal is None)
    found = {one.uuid: Standing(one, totals[one.uuid], {}) for one in fleet.providers.by("node", node)}
    for offer in offers:
        if offer.withdrawal:
            found[offer.provider].withdrawals[offer.id] = offer.withdrawal
    return found


def drop_withdrawn(fleet: Fleet, context: Context, node: Node, withdrawals: Mapping[str, str]) -> None:
    """The scheduler has been told. One that was taken or wanted again meanwhile stays."""
    offers = (fleet.offers.get(name) for name in withdrawals)
    gone = [offer for offer in offers if offer and offer.withdrawal == withdrawals[offer.id]]
    for offer in gone:
        fleet.offers.put(offer.id, None)
    _record(fleet, context, node, "offers-withdrawn", gone)
    _finish_moves(fleet, context, node, gone)


def recut(fleet: Fleet, context: Context, node: Node, demand: Demand, naming: Naming) -> None:
    """The next step towards the offers that the node should have."""
    wanted: dict[Shape, Counter[_Place]] = {}
    for unit in cut(fleet, node, demand, naming.shapes_of).units:
        wanted.setdefault(unit.shape, Counter())[_place_of(unit)] += 1
    # Those that are wanted where they are come first, and those that are being withdrawn last.
    kept: list[Offer] = []
    misplaced: dict[Shape, list[Offer]] = {}
    free = (offer for offer in fleet.offers.by("node", node.name) if offer.holder is None)
    for offer in sorted(free, key=lambda offer: (offer.withdrawal is not None, offer.id)):
        shape = fleet.providers[offer.provider].shape
        place = offer.device_id, offer.start, offer.instance, offer.bitstream, offer.unit
        if shape in wanted and wanted[shape][place]:
            wanted[shape][place] -= 1
            kept.append(offer)
        else:
            misplaced.setdefault(shape, []).append(offer)

    surplus = []
    for shape, offers in misplaced.items():
        elsewhere = wanted[shape].total() if shape in wanted else 0
        kept += offers[:elsewhere]
        surplus += offers[elsewhere:]
    _mark(fleet, context, node, [offer for offer in kept if offer.withdrawal], None)
    _mark(fleet, context, node, [offer for offer in surplus if not offer.withdrawal], context.new_id())
    if not surplus:
        _replace(fleet, context, node, [offer for offers in misplaced.values() for offer in offers], wanted, naming)


def _place_of(unit: Unit) -> _Place:
    choice = unit.choice
    bitstream = choice.bitstream.name if choice.bitstream else None
    return unit.device.report.id, choice.partition.start, choice.instance, bitstream, choice.unit


def _mark(fleet: Fleet, context: Context, node: Node, offers: Collection[Offer], withdrawal: str | None) -> None:
    for offer in offers:
        fleet.offers.put(offer.id, replace(offer, withdrawal=withdrawal))
    _record(fleet, context, node, "offers-withdrawing" if withdrawal else "offers-kept", offers)


def _replace(
    fleet: Fleet,
    context: Context,
    node: Node,
    old: Collection[Offer],
    new: Mapping[Shape, Counter[_Place]],
    naming: Naming,
) -> None:
    providers = {provider.shape: provider for provider in fleet.providers.by("node", node.name)}
    made = []
    for shape, places in new.items():
        if (provider := providers.get(shape)) is None:
            provider = naming.provider_for(fleet, node, shape)
            fleet.providers.put(provider.uuid, provider)
        made += [Offer(context.new_id(), node.name, provider.uuid, *place) for place in places.elements()]
    for offer in old:
        fleet.offers.put(offer.id, None)
    for offer in made:
        fleet.offers.put(offer.id, offer)
    _record(fleet, context, node, "offers-cut", made)
    _finish_moves(fleet, context, node, old)


def _finish_moves(fleet: Fleet, context: Context, node: Node, gone: Collection[Offer]) -> None:
    for device_id in sorted({offer.device_id for offer in gone}):
        finish_move(fleet, context, node.name, device_id)


def _record(fleet: Fleet, context: Context, node: Node, what: str, offers: Collection[Offer]) -> None:
    if counts := Counter(fleet.providers[offer.provider].label for offer in offers):
        fleet.record(context, what, ", ".join(f"{n} of {label}" for label, n in sorted(counts.items())), node.name)
