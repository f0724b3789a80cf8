"""A node's cards as ResourceSlices, and the way back from their devices' names. Nothing here does I/O."""

from partita.kubernetes.slices.abilities import Abilities
from partita.kubernetes.slices.choosing import Busy, choose
from partita.kubernetes.slices.names import DRIVER, GRANTED, REFUSED, TAINT
from partita.kubernetes.slices.pending import Want, wants_of
from partita.kubernetes.slices.publishing import LeftOut, Published, slices_of

__all__ = [
    "DRIVER",
    "GRANTED",
    "REFUSED",
    "TAINT",
    "Abilities",
    "Busy",
    "LeftOut",
    "Published",
    "Want",
    "choose",
    "slices_of",
    "wants_of",
]
