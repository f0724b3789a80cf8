"""The ResourceSlices of one node."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from partita.core.devices import Closed, Device, Node
from partita.core.fleet import Fleet
from partita.kubernetes.slices import names
from partita.kubernetes.slices.abilities import COUNTERS, Abilities
from partita.kubernetes.slices.attributes import amount, blank, describe, placed
from partita.kubernetes.slices.cards import bare_basis, holdings, is_ours, resolve, why_closed
from partita.kubernetes.slices.foreseeing import Card, foresee
from partita.kubernetes.slices.packing import Bundle, Json, specs
from partita.kubernetes.slices.parts import Part, all_fit
from partita.kubernetes.slices.pending import Want
from partita.kubernetes.slices.subsets import Subset, subset


class LeftOut(NamedTuple):
    card: str
    what: str
    why: str


class Published(NamedTuple):
    # The specs by the slice's name, without `pool.generation`. Treat them as read-only.
    slices: dict[str, Json]
    left_out: list[LeftOut]
    # The names of the devices, by the id of their card.
    devices: dict[str, list[str]]


def slices_of(
    fleet: Fleet, node: Node, abilities: Abilities, allocated: Collection[str] = (), pending: Sequence[Want] = ()
) -> Published:
    """`allocated` are the devices that ResourceClaims hold on this node. `pending` comes oldest first."""
    allocated = sorted(set(allocated))
    found = resolve(fleet, node, allocated)
    held: dict[str, list[Part]] = {}
    for card_id, part in found.values():
        if part:
            held.setdefault(card_id, []).append(part)
    devices = [one for card_id, one in sorted(node.devices.items()) if is_ours(fleet, one) or card_id in held]
    if not names.is_node_name(node.name):
        problem = f"Kubernetes allows no node to be named {node.name}"
        return Published({}, [LeftOut(one.report.name, "every device", problem) for one in devices], {})

    closed = {device: why for device in devices if (why := why_closed(fleet, device))}
    cards = {
        device: Card(device, *holdings(fleet, device, abilities, held.get(device.report.id, ())))
        for device in devices
        if device not in closed
    }
    foresee(list(cards.values()), pending)

    bundles, by_card = [], {}
    left_out: list[LeftOut] = []
    for device in devices:
        why, parts = closed.get(device), held.get(device.report.id, [])
        if why is None:
            chosen = cards[device].subset()
            left_out += _unpublished(cards[device], chosen)
        # A counter that is overdrawn stops the scheduler for every card in its slice.
        elif abilities.taints and why not in (Closed.OTHER_POOL, Closed.UNMANAGED) and all_fit(device.model, parts):
            chosen = subset(bare_basis(fleet, device, abilities), parts)
        else:
            chosen = Subset(tuple(parts))
            left_out.append(LeftOut(device.report.name, "every free device", f"the card {why.value}"))
        bundle, missing = _bundle(device, chosen, _marks(abilities, why))
        bundles.append(bundle._replace(leads=why is None and _is_shared(cards[device])))
        left_out += missing
        by_card[device.report.id] = [one["name"] for one in bundle.devices]

    # They stay while they are allocated, and have nothing for a selector to ask for.
    gone = [name for name in allocated if name not in found or found[name].part is None]
    marks = _marks(abilities, Closed.FAILED)
    bundles.append(Bundle([{"name": name, "attributes": blank().attributes} | marks for name in gone], []))
    for name in filter(found.__contains__, gone):
        by_card.setdefault(found[name].card_id, []).append(name)
    return Published(specs(node.name, bundles, abilities), left_out, by_card)


def _is_shared(card: Card) -> bool:
    """In use, and not by a claim of all of it, for which a new order would be a write and no gain."""
    sizes = card.device.model.sizes
    return any(
        part.bitstream or sizes[part.partition.profile][0] < 1 for part in (*card.allocated, *card.basis.outside)
    )


def _marks(abilities: Abilities, closed: Closed | None) -> Json:
    marks: Json = {}
    if closed and abilities.taints:
        marks["taints"] = [{"key": names.TAINT, "value": names.spelt(closed.name, 63), "effect": "NoSchedule"}]
    if abilities.binding_conditions:
        marks |= {
            "bindsToNode": True,
            "bindingConditions": [names.GRANTED],
            "bindingFailureConditions": [names.REFUSED],
        }
    return marks


def _bundle(device: Device, chosen: Subset, marks: Json) -> tuple[Bundle, list[LeftOut]]:
    card_id = device.report.id
    sets: dict[str, Json] = {}
    consumed: list[dict[str, Json]] = [{} for _ in chosen.parts]
    for n, counter in enumerate(chosen.counters):
        set_name, name = names.set_name(card_id, n // COUNTERS), f"{names.spelt(counter.name, 32)}-{n}"
        values = {n: {"value": amount(n)} for n in {counter.size, *counter.takes.values()}}
        sets.setdefault(set_name, {})[name] = values[counter.size]
        for i, takes in counter.takes.items():
            consumed[i].setdefault(set_name, {})[name] = values[takes]

    described = {shape: describe(device, shape) for shape in dict.fromkeys(part.shape for part in chosen.parts)}
    devices = []
    for part, takes_by_set in zip(chosen.parts, consumed, strict=True):
        common = described[part.shape]
        one: Json = {"name": names.device_name(card_id, part), "attributes": placed(common.attributes, part)}
        if common.capacity:
            one["capacity"] = common.capacity
        if takes_by_set:
            one["consumesCounters"] = [{"counterSet": name, "counters": some} for name, some in takes_by_set.items()]
        devices.append(one | marks)
    missing = sorted({pair for one in described.values() for pair in one.left_out.items()})
    bundle = Bundle(devices, [{"name": name, "counters": counters} for name, counters in sets.items()])
    return bundle, [LeftOut(device.report.name, f"the attribute {key}", why) for key, why in missing]


def _unpublished(card: Card, chosen: Subset) -> Iterator[LeftOut]:
    counts = Counter((part.partition.profile, part.bitstream) for part in chosen.parts)
    why = "a slice cannot hold more" if card.basis.abilities.counters else "the cluster drops counters"
    for course in () if chosen.is_whole else card.basis.courses():
        if (n := course.size - counts[course.profile, course.bitstream]) > 0:
            what = f"{n} of {course.size} x {course.profile}" + (
                f" with {course.bitstream}" if course.bitstream else ""
            )
            yield LeftOut(card.device.report.name, what, why)
