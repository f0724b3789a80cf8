"""Shares a node's devices and counters out among slices, in either layout."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from partita.kubernetes.slices import abilities as most
from partita.kubernetes.slices.abilities import Abilities
from partita.kubernetes.slices.names import DRIVER, slice_name

Json = dict[str, Any]


class Bundle(NamedTuple):
    """One card's."""

    devices: list[Json]
    sets: list[Json]
    # It comes first in its slice. No card changes its slice for this, since that takes several writes.
    leads: bool = False


def specs(node: str, bundles: Sequence[Bundle], abilities: Abilities) -> dict[str, Json]:
    contents: dict[str, Json] = {}
    is_old = abilities.layout == "1.34"
    for i, group in enumerate(_groups(bundles, is_old)):
        content = contents[slice_name(node, "devices", i)] = {}
        content["devices"] = [one for bundle in sorted(group, key=lambda b: not b.leads) for one in bundle.devices]
        if is_old and (sets := [one for bundle in group for one in bundle.sets]):
            content["sharedCounters"] = sets
    sets = [] if is_old else [one for bundle in bundles for one in bundle.sets]
    for i, at in enumerate(range(0, len(sets), most.SETS_IN_SLICE)):
        contents[slice_name(node, "counters", i)] = {"sharedCounters": sets[at : at + most.SETS_IN_SLICE]}
    return {
        name: {"driver": DRIVER, "nodeName": node, "pool": {"name": node, "resourceSliceCount": len(contents)}}
        | content
        for name, content in contents.items()
    }


def _groups(bundles: Sequence[Bundle], is_old: bool) -> list[list[Bundle]]:
    groups: list[list[Bundle]] = []
    for piece in (piece for bundle in bundles for piece in _pieces(bundle, is_old)):
        if groups and _fits([*groups[-1], piece], is_old):
            groups[-1].append(piece)
        else:
            groups.append([piece])
    return groups


def _pieces(bundle: Bundle, is_old: bool) -> Iterator[Bundle]:
    """In 1.34, a card that has counters is never more than one piece."""
    size = _room(bundle.devices, is_old)
    for at in range(0, len(bundle.devices), size):
        yield bundle._replace(devices=bundle.devices[at : at + size])


def _room(devices: Sequence[Json], is_old: bool) -> int:
    is_plain = is_old or not any("taints" in one or "consumesCounters" in one for one in devices)
    return most.DEVICES_IN_SLICE if is_plain else most.ADVANCED_DEVICES_IN_SLICE


def _fits(group: Sequence[Bundle], is_old: bool) -> bool:
    devices = [one for bundle in group for one in bundle.devices]
    counters = sum(len(one["counters"]) for bundle in group for one in bundle.sets)
    consumed = sum(len(one["counters"]) for device in devices for one in device.get("consumesCounters", ()))
    return len(devices) <= _room(devices, is_old) and not (
        is_old and (counters > most.COUNTERS or consumed > most.CONSUMPTIONS)
    )
