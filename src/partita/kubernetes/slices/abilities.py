"""What a cluster keeps of a ResourceSlice, and how much."""

from typing import Literal

from msgspec import Struct

DEVICES_IN_SLICE = 128
# In a set, and in 1.34 also in a slice.
COUNTERS = 32
# 1.34 only: all that a slice's devices consume.
CONSUMPTIONS = 1024
# After 1.34: in a slice that has taints or consumes counters.
ADVANCED_DEVICES_IN_SLICE = 64
SETS_IN_SLICE = 8
SETS_OF_DEVICE = 2

# Partita's own, which bound the work and the bytes for one card.
DEVICES_OF_CARD = 4096
COUNTED_DEVICES_OF_CARD = 512


class Abilities(Struct, frozen=True):
    # In 1.34 counters are in the slice of their devices. Later they have slices of their own.
    layout: Literal["1.34", "later"] = "1.34"
    counters: bool = True
    taints: bool = False
    binding_conditions: bool = False

    @property
    def most_counters(self) -> int:
        """Of one card."""
        return 0 if not self.counters else COUNTERS if self.layout == "1.34" else COUNTERS * SETS_OF_DEVICE

    @property
    def most_counted_devices(self) -> int:
        """Of one card that has counters."""
        return DEVICES_IN_SLICE if self.layout == "1.34" else COUNTED_DEVICES_OF_CARD
