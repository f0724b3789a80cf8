"""Capacity that is set aside for an outside scheduler, which knows only how many units each provider has."""

from msgspec import Struct


class Shape(Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """What all units of a provider are, for its whole life."""

    resource_class: str
    # Sorted.
    traits: tuple[str, ...]
    profile: str
    function: str | None = None
    # For a function: a unit is one of its region's units, and not all of the region.
    shares: bool = False
    # The id of its only device, if it has one.
    device: str | None = None
    # Of an imported provider: its UUID. Cyborg may have several alike on one device, and each has its own offers.
    origin: str | None = None


class Provider(Struct, frozen=True, omit_defaults=True):
    """It is emptied, and never deleted."""

    uuid: str
    label: str
    node: str
    shape: Shape
    # Its device can have this shape, whatever Partita would call it.
    imported: bool = False


class Offer(Struct, frozen=True, omit_defaults=True, gc=False):
    """One unit of a provider, at a place. A node's offers can all exist at once."""

    id: str
    node: str
    provider: str
    device_id: str
    start: int | None = None
    instance: int = 0
    bitstream: str | None = None
    unit: int | None = None
    # Who has taken it.
    holder: str | None = None
    # What was made of it. That can outlast the holder, until it is cleaned up.
    grant: str | None = None
    # While it is being withdrawn: random, so that word of an earlier withdrawal does not count for this one.
    withdrawal: str | None = None
