"""The CPU that a create, bind, get and delete round costs, beside real Cyborg. It needs the stack in PARTITA_STACK.

Both check Keystone's tokens and send Nova its event, and Partita also keeps Placement in step. They take turns, with
a pause after each step, so that whatever a step sets off in the background is counted and never shared with the next.
Cyborg's database and message queue are not counted. Partita's ledger is SQLite, inside its server.
"""

import json
import sys
import time
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rig.figures import at_least, at_most, heading, parser, require, row, run
from rig.processes import ROOT, cpu_seconds

sys.path.insert(0, str(ROOT / "integration/openstack"))

from stack import cyborg
from stack.cloud import Cloud
from stack.compute import borrowed
from stack.waiting import until

ARQS, NODE, AT_A_TIME = "/accelerator_requests", "compute1", 100
LEAST_RATIO, MOST_GROWTH = 20, 1.3
# As Cyborg's fake driver has it: one card of 16 units.
MODEL = {"name": "card", "kind": "fpga", "profiles": {"vf": {"max": 16}}}
FLEET = json.dumps({"models": [MODEL], "nodes": [{"name": NODE, "devices": [{"model": "card"}]}]})


@dataclass
class Service:
    name: str
    # For a member, with a service token.
    api: Any
    provider: str
    # A real one, since Cyborg fails a bind unless Nova takes its event.
    server: str
    pids: list[int]
    agent: int

    def create(self, profile: str) -> list[str]:
        return [one["uuid"] for one in self.api.call("POST", ARQS, {"device_profile_name": profile})["arqs"]]

    def round(self, pause: float) -> None:
        server, [arq] = self.server, self.create("one")
        fields = {"hostname": NODE, "device_rp_uuid": self.provider, "instance_uuid": server}
        self.api.call("PATCH", ARQS, {arq: [{"op": "add", "path": f"/{k}", "value": v} for k, v in fields.items()]})
        time.sleep(pause)
        [shown] = self.api.call("GET", ARQS, instance=server)["arqs"]
        require(shown["state"] == "Bound" and shown["attach_handle_info"], f"{self.name} showed {shown}")
        self.api.call("DELETE", ARQS, instance=server)
        time.sleep(pause)

    def cpu(self) -> tuple[float, float]:
        return sum(map(cpu_seconds, self.pids)), cpu_seconds(self.agent)

    def cost(self, rounds: int, pause: float) -> list[float]:
        """Milliseconds for each round, of its servers and of its agent."""
        before = self.cpu()
        for _ in range(rounds):
            self.round(pause)
        return [1000 * (now - then) / rounds for then, now in zip(before, self.cpu(), strict=True)]


def provider_with(cloud: Cloud, trait: str) -> str:
    def found() -> list[dict[str, str]]:
        reply = cloud.api("placement").get("/resource_providers", params={"required": trait})
        return reply.json().get("resource_providers", [])

    return until(found, f"a provider with {trait}")[0]["uuid"]


def start_both(cloud: Cloud, compute: Any) -> list[Service]:
    partita = compute.start_partita(FLEET)
    cyborg.start(cloud)
    *theirs, their_agent = map(cloud.services.pid, cyborg.PROCESSES)
    ours, our_agent = (partita.processes[name].pid for name in ("server", NODE))
    compute.add_flavor("plain", accelerated=False)
    services, server = [], compute.boot("plain")["id"]
    for name, trait, pids, agent in [
        ("cyborg", "CUSTOM_FAKE_DEVICE", theirs, their_agent),
        ("partita", "CUSTOM_PARTITA_PROFILE_VF", [ours], our_agent),
    ]:
        for profile, amount in (("one", 1), ("many", AT_A_TIME)):
            group = {"resources:FPGA": str(amount), f"trait:{trait}": "required"}
            cloud.api(name).call("POST", "/device_profiles", [{"name": profile, "groups": [group]}])
        api = cloud.api(name, "demo", as_nova=True)
        services.append(Service(name, api, provider_with(cloud, trait), server, pids, agent))
    return services


def measure(theirs: Service, ours: Service, options: Namespace) -> None:
    for service in (theirs, ours):
        service.cost(2, options.pause)
    heading("Requests stored", "Cyborg, ms", "Partita, ms", "Ratio", "Cyborg's agent, ms", "Partita's agent, ms")
    costs = []
    for stored, their_rounds in ((0, options.rounds), (options.stored, options.slow_rounds)):
        for service in (theirs, ours):
            made = [arq for _ in range(stored // AT_A_TIME) for arq in service.create("many")]
        its, its_agent = theirs.cost(their_rounds, options.pause)
        our, our_agent = ours.cost(options.rounds, options.pause)
        require(len(ours.api.call("GET", ARQS)["arqs"]) == len(made), "Partita did not keep the stored requests")
        row(len(made), its, our, at_least(LEAST_RATIO, its / our, "Cyborg's cost over Partita's"), its_agent, our_agent)
        costs.append(our)
    at_most(MOST_GROWTH, costs[1] / costs[0], "Partita's cost with requests stored, over that with none")


async def main(options: Namespace) -> None:
    cloud = Cloud()
    with TemporaryDirectory(prefix="partita-benchmark-") as scratch, borrowed(cloud, Path(scratch)) as compute:
        measure(*start_both(cloud, compute), options)


if __name__ == "__main__":
    run(main(parser(__doc__, rounds=15, slow_rounds=2, stored=1000, pause=0.5).parse_args()))
