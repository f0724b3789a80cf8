"""Realistic cards, and short ways to write fleets and claims."""

from contextlib import suppress

from msgspec import convert

from partita.core.errors import NoCapacity
from partita.core.inventory import DeviceReport
from partita.core.model import Bitstream, Model, Profile
from partita.core.offline import OfflineFleet
from partita.core.requests import ClaimSpec
from partita.formats.builtin import builtin_models

A100 = builtin_models()["nvidia-a100-40gb"]
FPGA = Model(
    "fpga",
    "fpga",
    slots=8,
    profiles={
        "whole": Profile(layout="whole", max=1),
        "small": Profile(layout="regions", starts=tuple(range(8)), region="small"),
        "medium": Profile(layout="regions", size=2, starts=(0, 2, 4, 6), region="medium"),
        "large": Profile(layout="regions", size=4, starts=(0, 4), region="large"),
    },
)
NIC = Model("nic", "nic", profiles={"vf": Profile(max=256)})
BITSTREAMS = [
    Bitstream("crypto-s", "small", {"crypto": 2}),
    Bitstream("zip-s", "small", {"zip": 1}),
    Bitstream("both-m", "medium", {"crypto": 4, "zip": 1}),
    Bitstream("video-m", "medium", {"video": 1}),
    Bitstream("infer-l", "large", {"infer": 2, "video": 1}),
]


def card(model, n=0, **fields):
    return DeviceReport(f"{model.kind}-{n}", f"{model.kind}-{n}", model.digest, **fields)


def fleet_of(model, nodes=1, devices=1):
    """Each node has two NUMA domains."""
    cards = [card(model, d, attributes={"numa": 2 * d // devices}) for d in range(devices)]
    return OfflineFleet([model], BITSTREAMS, {f"host-{n}": cards for n in range(nodes)})


def spec(*requests, **fields):
    """A request is its JSON, or the name of a profile."""
    return convert({"requests": [{"profile": r} if isinstance(r, str) else r for r in requests], **fields}, ClaimSpec)


def profiles(counts):
    return [{"profile": name, "count": n} for name, n in counts.items()]


def functions(**counts):
    return [{"function": name, "count": n} for name, n in counts.items()]


def fill(offline, node, requests, random, tries, **fields):
    """Claims drawn from `requests`, one at a time, as far as the node has room."""
    claims = []
    for _ in range(tries):
        with suppress(NoCapacity):
            claims.append(offline.claim(spec(random.choice(requests), nodes=[node], **fields)))
    return claims
