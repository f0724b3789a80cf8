"""A file in either format into a fleet."""

import pathlib
from collections import Counter
from collections.abc import Collection, Sequence
from typing import BinaryIO

from partita.core.errors import Invalid, suggest
from partita.formats.documents import read_all, read_text
from partita.formats.fleet_spec import FleetSpec
from partita.formats.fleet_syntax import MAX_NODE_DEVICES
from partita.formats.imports.assembly import assemble
from partita.formats.imports.cards import Card
from partita.formats.imports.own_slices import restore
from partita.formats.imports.resource_slices import read_slices
from partita.formats.imports.templates import SECTIONS, read_templated
from partita.formats.omissions import Omissions
from partita.formats.typed import quoted

# Of JSON, which kubectl indents deeply. YAML is slow to read, and has the limit of fleet files.
MAX_BYTES = 256 * 2**20


def import_fleet(
    path: pathlib.Path, stream: BinaryIO | None = None, without: Collection[str] = ()
) -> tuple[FleetSpec, Omissions]:
    """`without` names attributes to leave out. The devices have no ids."""
    omissions = Omissions()
    nodes, cards = read_all(path, read_text(path, MAX_BYTES, stream), lambda documents: _cards(documents, omissions))
    if without:
        _remove(without, cards)
        omissions.notes.append(f"the attributes {', '.join(without)}")
    bitstreams = restore(cards, omissions)
    return assemble(nodes, cards, bitstreams, omissions), omissions


def _cards(documents: list[object], omissions: Omissions) -> tuple[list[str], list[Card]]:
    nodes: dict[str, None] = {}
    cards: list[Card] = []
    slices = []
    for index, data in enumerate(documents):
        if isinstance(data, list) or (isinstance(data, dict) and data.keys() & {"kind", "items", "spec"}):
            slices.append((data, (index,)))
        elif isinstance(data, dict) and data.keys() & SECTIONS:
            node, its = read_templated(data, (index,))
            if node in nodes:
                raise Invalid(f"a second document for {node}; give each its own `nodeName`", (index, "nodeName"))
            nodes[node] = None
            cards += its
        elif data is not None:
            problem = "expected what `kubectl get resourceslices -o yaml` prints, or templated `devices`"
            is_fleet = isinstance(data, dict) and "nodes" in data
            raise Invalid(f"{problem}{'; this is a fleet file already' if is_fleet else ''}", (index,))
    if not slices and not nodes:
        raise Invalid("the file is empty")
    more_nodes, more_cards = read_slices(slices, omissions) if slices else ([], [])
    cards += more_cards
    for node, n in Counter(card.node for card in cards).items():
        if n > MAX_NODE_DEVICES:
            raise Invalid(f"this makes {n:,} devices on {node}, and the limit is {MAX_NODE_DEVICES:,}")
    return [*nodes, *more_nodes], cards


def _remove(names: Collection[str], cards: Sequence[Card]) -> None:
    """By the full name, or without the domain."""
    known: set[str] = set()
    for attributes in (one for card in cards for part in card.parts for one in (part.attributes, part.capacities)):
        for key in list(attributes):
            known.update(spellings := (key, key.rpartition("/")[2]))
            if any(one in names for one in spellings):
                del attributes[key]
    for name in names:
        if name not in known:
            raise Invalid(f"no device has the attribute {quoted(name)}.{suggest(name, known)}")
