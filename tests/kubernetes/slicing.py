"""A node in a Kubernetes pool, with no server."""

from kubernetes.scheduler import Scheduler, validate
from msgspec.structs import replace

from partita.core import lifecycle, moves
from partita.core.granting import grants_for
from partita.core.inventory import DeviceReport
from partita.core.offline import OfflineFleet
from partita.core.pools import KUBERNETES, Pool
from partita.core.requests import ClaimSpec, Request
from partita.kubernetes.slices import Abilities, choose, slices_of, wants_of

OLD, LATER, NO_COUNTERS = Abilities(), Abilities("later"), Abilities(counters=False)
CLASSES = {"any": {"spec": {"selectors": [{"cel": {"expression": 'device.driver == "partita.dev"'}}]}}}


def request(*expressions, count=1, name="one"):
    selectors = [{"cel": {"expression": one}} for one in expressions]
    return {"name": name, "exactly": {"deviceClassName": "any", "selectors": selectors, "count": count}}


def equal(**values):
    return " && ".join(f'device.attributes["partita.dev"].{key} == "{value}"' for key, value in values.items())


def pending(*requests, **more):
    return wants_of({"spec": {"devices": {"requests": requests, **more}}}, CLASSES)


def asking(count=1, **values):
    return pending(request(equal(**values), count=count))


class Bench:
    def __init__(self, offline, name):
        self.offline, self.fleet, self.context, self.name = offline, offline.fleet, offline.context, name
        moves.add_pool(self.fleet, self.context, Pool("k", KUBERNETES))
        # By the name of the device.
        self.claims = {}

    @classmethod
    def of(cls, model, cards=1, bitstreams=(), name="node", **fields):
        reports = [DeviceReport(f"id-{n}", f"card-{n}", model.digest, pool="k", **fields) for n in range(cards)]
        return cls(OfflineFleet([model], bitstreams, {name: reports}), name)

    @property
    def node(self):
        return self.fleet.nodes[self.name]

    def change(self, card="id-0", **fields):
        reports = {key: device.whole_report() for key, device in self.node.devices.items()}
        self.offline.report(self.name, [*(reports | {card: replace(reports[card], **fields)}).values()])

    def publish(self, abilities=OLD, pending=(), also=()):
        published = slices_of(self.fleet, self.node, abilities, [*self.claims, *also], pending)
        validate(published.slices, abilities)
        return published

    def scheduler(self, *arguments, **more):
        return Scheduler(self.publish(*arguments, **more).slices)

    def free(self, abilities=OLD, pending=(), **wanted):
        return self.scheduler(abilities, pending).free(self.claims, **wanted)

    def take(self, name):
        claim_id = self.context.new_id()
        grants = grants_for(choose(self.fleet, self.node, [name]), claim_id, "host", self.context.new_id)
        spec = ClaimSpec((Request(),), claim_id)
        claim = lifecycle.open_claim(self.fleet, self.context, claim_id, "default", spec, grants, "reserved")
        claim.consumer, self.claims[name] = KUBERNETES, claim
        return claim

    def start_release(self, claim):
        lifecycle.release(self.fleet, self.context, claim.project, claim.name, consumer=KUBERNETES)

    def release(self, name):
        self.start_release(claim := self.claims.pop(name))
        lifecycle.cleaned_up(self.fleet, self.context, claim.grants[0])
