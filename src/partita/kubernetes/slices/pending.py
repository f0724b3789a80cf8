"""What unallocated ResourceClaims ask for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# No allocation has more devices.
_MOST_DEVICES = 32

Object = Mapping[str, Any]


class Option(NamedTuple):
    # The CEL expressions of the class and of the request.
    selectors: tuple[str, ...]
    devices: int = 1


class Want(NamedTuple):
    """One request of a claim: the first of its options that can be served."""

    options: tuple[Option, ...]


def wants_of(claim: Object, classes: Mapping[str, Object]) -> list[Want]:
    """From a ResourceClaim and the DeviceClasses by name, as the API's JSON has them."""
    wants = []
    for request in claim.get("spec", {}).get("devices", {}).get("requests") or ():
        options = tuple(
            Option(_selectors(known.get("spec", {})) + _selectors(one), min(one.get("count") or 1, _MOST_DEVICES))
            for one in request.get("firstAvailable") or [request.get("exactly") or {}]
            if (known := classes.get(one.get("deviceClassName", ""))) is not None and not one.get("adminAccess")
        )
        if options:
            wants.append(Want(options))
    return wants


def _selectors(holder: Object) -> tuple[str, ...]:
    return tuple(one["cel"]["expression"] for one in holder.get("selectors") or () if one.get("cel"))
