"""The fleet and the claims that the benchmarks use, and the check of what was granted."""

import random
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from partita.core.inventory import DeviceReport
from partita.core.messages import Report
from partita.formats.builtin import builtin_models
from rig.figures import require
from rig.load import Reply, connected, flood, request
from rig.processes import Server

Devices = tuple[DeviceReport, ...]

GPUS = 8
A100 = builtin_models()["nvidia-a100-40gb"].digest
# From NVIDIA's guide, not from Partita: each profile's starts, memory slices and compute slices.
PROFILES = {
    "1g.5gb": (range(7), 1, 1),
    "1g.10gb": (range(0, 8, 2), 2, 1),
    "2g.10gb": (range(0, 6, 2), 2, 2),
    "3g.20gb": (range(0, 8, 4), 4, 3),
    "4g.20gb": (range(1), 4, 4),
    "7g.40gb": (range(1), 8, 7),
}
_A30 = {"2g.12gb": (range(0, 4, 2), 2, 2)}
MIX = {"1g.5gb": 35, "1g.10gb": 10, "2g.10gb": 20, "3g.20gb": 15, "4g.20gb": 12, "7g.40gb": 8}


def gpus(node: str, model: str = A100, count: int = GPUS) -> Devices:
    """With the fields that the NVIDIA driver reports."""
    chance, devices = random.Random(node), []
    for i in range(count):
        serial, bus = f"GPU-{uuid.UUID(int=chance.getrandbits(128))}", f"{0x17 + 0x10 * i:02x}"
        place = {"pci_address": f"0000:{bus}:00.0", "numa": 2 * i // count, "pcie_root": f"pci0000:{i // 2:02x}"}
        attributes: Any = place | {"uuid": serial, "driver_version": "570.148.08", "cuda_version": "12.8"}
        device = f"10de-20b0-0000.00-{bus}.0-00.0"
        devices.append(DeviceReport(device, f"gpu-{i}", model, attributes, serial=serial, layout="mig"))
    return tuple(devices)


def with_attributes(device: DeviceReport, **more: Any) -> DeviceReport:
    return replace(device, attributes=device.attributes | more)


def wide(node: str, count: int = GPUS) -> Devices:
    """Devices of 20 attributes. Four are a device's own, two its node's, and the others have few values."""
    chance = random.Random(node)
    shared = {"rack": f"r{chance.randrange(50)}", "chassis": f"{chance.getrandbits(48):012x}"}
    shared |= {"vbios": "92.00.45.00.06", "inforom": "G506.0200.00.04", "part_number": "692-2G506-0200-002"}
    numbers = {"power_limit": 400, "pcie_generation": 4, "pcie_width": 16, "nvlinks": 12, "ecc": True, "retired": 0}
    return tuple(
        with_attributes(
            device,
            **shared,
            **numbers,
            board_serial=str(chance.randrange(10**12, 10**13)),
            asset=f"A{chance.randrange(10**8):08}",
            fabric_id=f"{chance.getrandbits(64):016x}",
        )
        for device in gpus(node, count=count)
    )


def names(count: int, prefix: str = "node") -> list[str]:
    return [f"{prefix}-{n:06}" for n in range(count)]


def report(node: str, devices: Devices) -> bytes:
    """As a script sends it."""
    return request("PUT", f"/v1/nodes/{node}", Report(devices))


async def fill(server: Server, reports: Iterable[bytes]) -> None:
    async with connected(server, 64) as links:
        await flood(links, reports)


def profiles() -> Iterator[str]:
    chance = random.Random(1)
    while True:
        yield from chance.choices(list(MIX), list(MIX.values()), k=100)


def claim(name: str, profile: str, where: object = None, query: str = "", **fields: object) -> bytes:
    asked = {"profile": profile, "where": where} if where else {"profile": profile}
    return request("POST", f"/v1/claims{query}", {"name": name, "requests": [asked], **fields})


def claims(prefix: str = "job", query: str = "") -> Iterator[bytes]:
    """Without end, each for one partition of the mix."""
    return (claim(f"{prefix}-{n}", profile, query=query) for n, profile in enumerate(profiles()))


def check_places(places: Iterable[tuple[object, str, int]]) -> None:
    """Each is a GPU, a profile and a start. None may share a memory slice."""
    taken: set[tuple[object, int]] = set()
    for gpu, profile, start in places:
        starts, size, _ = (PROFILES | _A30)[profile]
        slices = {(gpu, n) for n in range(start, start + size)}
        require(start in starts and taken.isdisjoint(slices), f"{profile} cannot be at {start} on {gpu}")
        taken |= slices


async def check_claims(server: Server, acknowledged: Iterable[Reply]) -> None:
    """The server has each claim, where it said, and no two overlap."""

    def places(held: Any) -> list[tuple[object, str, int]]:
        return [((held["node"], grant["device_id"]), grant["profile"], grant["start"]) for grant in held["grants"]]

    async with connected(server) as (link,):
        listed = {held["id"]: places(held) for held in await link.items("/v1/claims")}
    for held in map(Reply.json, acknowledged):
        require(held["grants"] and listed.get(held["id"]) == places(held), f"{held['name']} is not as it was answered")
    check_places(place for held in listed.values() for place in held)
