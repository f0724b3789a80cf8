"""GPUs that kube-scheduler needs for a churning MIG workload, with Partita's slices and with plainly ordered ones.

A fleet starts empty, and gets one more A100 whenever a claim has room on none. The real scheduler places every claim.
The plain slices have the same devices and counters, by card and lowest start first.
"""

import json
import math
import random
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import msgspec
from peers.common import kubernetes_programs, started
from peers.kubernetes import CLAIMS, GATES, PODS, RESOURCE, cluster, node_object, pod_object
from rig import fleet
from rig.figures import heading, parser, require, row

from partita.core.moves import add_pool
from partita.core.offline import OfflineFleet
from partita.core.pools import KUBERNETES, Pool
from partita.formats.builtin import builtin_models
from partita.kubernetes.slices import DRIVER, Abilities, slices_of

SLICES = f"{RESOURCE}/resourceslices"
A100 = builtin_models()["nvidia-a100-40gb"]
Json = dict[str, Any]


def workload(seed: int, claims: int, live: int) -> list[tuple[float, int, str | None]]:
    """The time, the claim and its profile, or None for its release. Poisson arrivals, log-normal lifetimes."""
    chance, now, sigma = random.Random(seed), 0.0, 1.2
    events: list[tuple[float, int, str | None]] = []
    for claim, profile in enumerate(chance.choices(list(fleet.MIX), list(fleet.MIX.values()), k=claims)):
        now += chance.expovariate(1)
        life = chance.lognormvariate(math.log(live) - sigma**2 / 2, sigma)
        events += [(now, claim, profile), (now + life, claim, None)]
    return sorted(event for event in events if event[0] <= now)


def mask(profile: str, start: int) -> int:
    return ((1 << fleet.PROFILES[profile][1]) - 1) << start


def value(device: Json, key: str) -> Any:
    return next(iter(device["attributes"].get(key, {"int": 0}).values()))


def plain(spec: Json) -> Json:
    return spec | {"devices": sorted(spec["devices"], key=lambda one: (value(one, "card"), value(one, "start")))}


def new_fleet() -> OfflineFleet:
    offline = OfflineFleet([A100], [], {})
    add_pool(offline.fleet, offline.context, Pool("pods", KUBERNETES))
    return offline


def report(offline: OfflineFleet, node: str, gpus: int) -> None:
    offline.report(node, [msgspec.structs.replace(one, pool="pods") for one in fleet.gpus(node)[:gpus]])


class Run:
    def __init__(self, api: httpx.Client, name: str, is_plain: bool) -> None:
        self.api, self.name, self.is_plain = api, name, is_plain
        self.offline = new_fleet()
        # The slots in use, by node and card.
        self.masks: dict[tuple[str, str], int] = {}
        self.held: dict[int, tuple[str, str, str, int]] = {}
        self.written: dict[str, Json] = {}
        self.devices: dict[str, Json] = {}
        self.reorders = 0

    def call(self, method: str, path: str, body: object = None) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        reply = self.api.request(method, path, json=body, headers={"Content-Type": kind})
        require(reply.is_success, reply.text)
        return reply.json()

    def publish(self, node: str) -> int:
        """Returns how many slices it wrote."""
        allocated = [device for its_node, _, device, _ in self.held.values() if its_node == node]
        ledger, writes = self.offline.fleet, 0
        for name, ours in slices_of(ledger, ledger.nodes[node], Abilities(), allocated).slices.items():
            spec = plain(ours) if self.is_plain else ours
            if spec != self.written.get(name):
                body = {"metadata": {"name": name}, "spec": spec | {"pool": spec["pool"] | {"generation": 1}}}
                self.call(*(("PATCH", f"{SLICES}/{name}") if name in self.written else ("POST", SLICES)), body)
                self.written[name], writes = spec, writes + 1
                self.devices |= {one["name"]: one for one in spec["devices"]}
        return writes

    def add_gpu(self) -> None:
        number, index = divmod(len(self.masks), fleet.GPUS)
        node = f"{self.name}-{number}"
        if not index:
            self.call("POST", "/api/v1/nodes", node_object(node))
        report(self.offline, node, index + 1)
        self.masks[node, f"gpu-{index}"] = 0
        self.publish(node)

    def claim(self, claim: int, profile: str, bound: Iterator[str]) -> None:
        if all(used & mask(profile, start) for used in self.masks.values() for start in fleet.PROFILES[profile][0]):
            self.add_gpu()
        name = f"{self.name}-{claim}"
        selector = {"cel": {"expression": f'device.attributes["{DRIVER}"].profile == "{profile}"'}}
        asked = {"name": "gpu", "exactly": {"deviceClassName": "mig", "selectors": [selector]}}
        self.call("POST", CLAIMS, {"metadata": {"name": name}, "spec": {"devices": {"requests": [asked]}}})
        self.call("POST", PODS, pod_object(name))
        require(name in bound, f"kube-scheduler did not place {name}")
        (result,) = self.call("GET", f"{CLAIMS}/{name}")["status"]["allocation"]["devices"]["results"]
        node, device = result["pool"], self.devices[result["device"]]
        card, slots = value(device, "card"), mask(profile, value(device, "start"))
        require(value(device, "profile") == profile and not self.masks[node, card] & slots, f"{name} overlaps")
        self.masks[node, card] |= slots
        self.held[claim] = (node, card, device["name"], slots)
        self.reorders += 0 if self.is_plain else self.publish(node)

    def release(self, claim: int) -> None:
        """As kube-controller-manager would, which does not run."""
        self.call("DELETE", f"{PODS}/{self.name}-{claim}?gracePeriodSeconds=0")
        self.call(
            "PATCH", f"{CLAIMS}/{self.name}-{claim}/status", {"status": {"allocation": None, "reservedFor": None}}
        )
        node, card, _, slots = self.held.pop(claim)
        self.masks[node, card] ^= slots
        self.reorders += 0 if self.is_plain else self.publish(node)

    def play(self, events: list[tuple[float, int, str | None]]) -> Counter[str]:
        watch = {"watch": 1, "resourceVersion": 0, "fieldSelector": "spec.nodeName!=", "timeoutSeconds": 3600}
        with self.api.stream("GET", PODS, params=watch) as stream:
            bound = (json.loads(line)["object"]["metadata"]["name"] for line in stream.iter_lines())
            for _, claim, profile in events:
                if profile:
                    self.claim(claim, profile, bound)
                else:
                    self.release(claim)
        for path in ("/api/v1/nodes", SLICES):
            self.call("DELETE", path)
        return Counter(gpus=len(self.masks), reorders=self.reorders)


def lower_bound(events: list[tuple[float, int, str | None]]) -> int:
    """By the memory and compute slices that are live at once."""
    live: dict[int, str] = {}
    most = 0
    for _, claim, profile in events:
        live = live | {claim: profile} if profile else {key: one for key, one in live.items() if key != claim}
        memory, compute = (sum(fleet.PROFILES[one][i] for one in live.values()) for i in (1, 2))
        most = max(most, math.ceil(memory / 8), math.ceil(compute / 7))
    return most


def print_bytes() -> None:
    offline = new_fleet()
    report(offline, "node", fleet.GPUS)
    node = offline.fleet.nodes["node"]
    heading("A node of 8 A100s", "Objects", "Bytes of JSON")
    for layout in ("1.34", "later"):
        specs = slices_of(offline.fleet, node, Abilities(layout)).slices
        row(f"ResourceSlices, {layout} layout", len(specs), len(msgspec.json.encode(list(specs.values()))))
    row("Partita's report", 1, len(msgspec.json.encode([one.whole_report() for one in node.devices.values()])))
    row("The model, once for the fleet", 1, len(msgspec.json.encode(A100)))


def main() -> None:
    arguments = parser(__doc__, claims=700, live=250)
    # The order was chosen on the seeds 1 to 12 of other mixes.
    arguments.add_argument("--seeds", nargs="*", type=int, default=[101, 102, 103], help="none for the bytes alone")
    options = arguments.parse_args()
    print_bytes()
    if not options.seeds:
        return
    programs, totals, runs = kubernetes_programs(), [0, 0, 0, 0], count()
    with (
        TemporaryDirectory() as scratch,
        cluster(programs, folder := Path(scratch)) as (api, _),
        started(folder, programs / "kube-scheduler", GATES, "--config=scheduler.json", "--secure-port=0"),
    ):
        api.post(f"{RESOURCE}/deviceclasses", json={"metadata": {"name": "mig"}, "spec": {}}).raise_for_status()
        heading("Seed", "Lower bound", "GPUs, plain order", "GPUs, Partita's order", "Slices written for the order")
        for seed in options.seeds:
            events = workload(seed, options.claims, options.live)
            theirs, ours = (Run(api, f"run{next(runs)}", is_plain).play(events) for is_plain in (True, False))
            row(seed, *(figures := (lower_bound(events), theirs["gpus"], ours["gpus"], ours["reorders"])))
            totals = [a + b for a, b in zip(totals, figures, strict=True)]
        row("all", *totals)
    if totals[2] >= totals[1]:
        sys.exit("Partita's slices need no fewer GPUs than the plain ones")


if __name__ == "__main__":
    main()
