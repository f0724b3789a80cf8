"""What unallocated ResourceClaims ask for."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from partita.kubernetes.slices.attributes import outline
from partita.kubernetes.slices.names import DRIVER
from partita.kubernetes.slices.selectors import may_pass

# No allocation has more devices.
_MOST_DEVICES = 32
# Characters of a class's or a request's selectors. They are evaluated often, and any user can write them.
_MOST_READ = 1024

Object = Mapping[str, Any]


class Option(NamedTuple):
    # The CEL expressions of the class and of the request.
    selectors: tuple[str, ...]
    devices: int = 1


class Want(NamedTuple):
    """What one claim asks of this driver, on one node."""

    # For each request, its options in order of preference.
    requests: tuple[tuple[Option, ...], ...]
    one_card: bool = False


def wants_of(claim: Object, classes: Mapping[str, Object]) -> list[Want]:
    """From a ResourceClaim and the DeviceClasses by name, as the API's JSON has them. Empty if it is not for us."""
    asked = claim.get("spec", {}).get("devices", {})
    requests = {one["name"]: some for one in asked.get("requests") or () if (some := _options(one, classes))}
    one_card = any(
        one.get("matchAttribute") == f"{DRIVER}/card" and requests.keys() <= set(one.get("requests") or requests)
        for one in asked.get("constraints") or ()
    )
    return [Want(tuple(requests.values()), one_card)] if requests else []


def _options(request: Object, classes: Mapping[str, Object]) -> tuple[Option, ...]:
    options = (
        Option(_selectors(known.get("spec", {})) + _selectors(one), min(one.get("count") or 1, _MOST_DEVICES))
        for one in request.get("firstAvailable") or [request.get("exactly") or {}]
        if (known := classes.get(one.get("deviceClassName", ""))) is not None and not one.get("adminAccess")
    )
    return tuple(one for one in options if all(may_pass(selector, outline(None)) for selector in one.selectors))


def _selectors(holder: Object) -> tuple[str, ...]:
    every = [one["cel"]["expression"] for one in holder.get("selectors") or () if one.get("cel")]
    return tuple(one for one, total in zip(every, accumulate(map(len, every)), strict=True) if total <= _MOST_READ)
