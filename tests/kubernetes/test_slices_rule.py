"""On random models, the scheduler can pick what the rule allows and nothing else. `PARTITA_SEEDS=1000` runs more."""

import os
from collections import Counter

import pytest
from core.worlds import World
from kubernetes.scheduler import Scheduler
from kubernetes.slicing import LATER, NO_COUNTERS, OLD, Bench, asking
from msgspec.structs import replace

from partita.core import moves
from partita.core.errors import NoCapacity
from partita.core.inventory import Foreign
from partita.core.model import Model, Profile
from partita.kubernetes.slices import choose

SEEDS = range(int(os.environ.get("PARTITA_SEEDS", "15")))


class LargerWorld(World):
    """With some cards of many vGPU types, which are too large to publish."""

    def model(self, name):
        if self.chance(0.8):
            return super().model(name)
        types = {f"t{n}": Profile(layout=f"l{n}", max=self.random.randint(1, 16)) for n in range(8)}
        return Model(name, "gpu", slots=4, profiles=types)

    def disturb(self):
        if self.chance(0.6) or not self.reports["n0"]:
            return super().disturb()
        first, *others = self.reports["n0"]
        name, profile = self.random.choice(list(self.models[first.model].profiles.items()))
        foreign = self.random.choice([(), (Foreign(name, self.random.choice(profile.starts or [None])),)])
        return self.report("n0", [replace(first, foreign=foreign), *others])


def place_of(scheduler, name):
    keys = ("card", "profile", "start", "instance", "bitstream", "function", "unit")
    return tuple(None if (value := scheduler.value(name, key)) == "" else value for key in keys)


def allowed(world, bench, taken):
    """By the oracle: every place that could be granted next. `taken` are those of the devices that are allocated."""
    for card in world.cards("n0"):
        grants = [g for g in bench.node.grants.values() if g.device_id == card.report.id]
        loaded = {(e.profile, e.start, e.instance, e.bitstream) for e in card.report.loaded}
        for name in card.allowed if card.open else ():
            profile = card.model.profiles[name]
            images = [b for b in world.bitstreams if b.region == profile.region]
            units = [(b.name, f, unit) for b in images for f, n in b.functions.items() for unit in range(n)]
            for start, instance in [(s, None) for s in profile.starts] or [(None, n) for n in range(card.limit(name))]:
                site = (name, start, instance or 0)
                there = next((part for part in card.parts if profile.region and part[:3] == site), None)
                used = {
                    (g.function, g.unit) for g in grants if (g.partition.profile, g.partition.start, g.instance) == site
                }
                fits = card.legal((*card.parts, card.part(*site)))
                for image, function, unit in [(None, None, None), *units]:
                    place = (card.report.name, name, start, instance, image, function, unit)
                    shares = there and image and there.bitstream == image and (function, unit) not in used
                    if (
                        (shares if there else fits)
                        and place not in taken
                        and (not card.fixed or (*site, image) in loaded)
                    ):
                        yield place


def churn(seed):
    world, seen = LargerWorld(seed, nodes=1, devices=2), Counter()
    bench, abilities = Bench(world.offline, "n0"), (OLD, LATER, NO_COUNTERS)[seed % 3]
    abilities = replace(abilities, taints=world.chance(0.5), binding_conditions=world.chance(0.5))
    places = {}
    for _ in range(20):
        for device in bench.node.devices.values():
            moves.move(bench.fleet, bench.context, [device], "k" if device.report.pool == "native" else "native")
            if device.report.pool != "native":
                moves.set_disabled(bench.fleet, bench.context, device, True)
        profile = world.random.choice([name for model in world.models.values() for name in model.profiles])
        published = bench.publish(abilities, asking(profile=profile) if world.chance(0.5) else ())
        scheduler = Scheduler(published.slices)
        assert bench.claims.keys() <= scheduler.devices.keys()
        assert min(scheduler.left(bench.claims).values(), default=0) >= 0

        free = {place_of(scheduler, name): name for name in scheduler.free(bench.claims)}
        legal = set(allowed(world, bench, {places[name] for name in bench.claims}))
        assert free.keys() <= legal
        partial = {one.card for one in published.left_out if " x " in one.what}
        changed = {
            g.device
            for g in bench.node.grants.values()
            if g.model not in [r.model for r in world.reports["n0"] if r.id == g.device_id]
        }
        assert {place for place in legal if place[0] not in partial | changed} <= free.keys()
        seen.update(
            whole=len(legal) and not partial, partial=bool(partial), outside=len(world.claims) > len(bench.claims)
        )

        # A burst, from slices that are not written again in between. The ledger agrees with the oracle on the rest.
        burst = []
        while (more := scheduler.free([*bench.claims, *burst])) and len(burst) < 12:
            burst.append(world.random.choice(more))
        choose(bench.fleet, bench.node, burst)
        others = [n for n in scheduler.devices if n not in bench.claims and place_of(scheduler, n) not in legal]
        for name in world.some(others, 0):
            with pytest.raises(NoCapacity):
                choose(bench.fleet, bench.node, [name])

        for name in burst[: world.random.randint(0, 2)]:
            places[name] = place_of(scheduler, name)
            world.granted(bench.take(name))
            seen["taken"] += 1
        if bench.claims and world.chance(0.5):
            name = world.random.choice(list(bench.claims))
            if world.chance(0.25):
                # Its ResourceClaim has gone, and the grant has not.
                del bench.claims[name]
            else:
                world.claims.remove(bench.claims[name])
                bench.release(name)
        if world.chance(0.25):
            world.disturb()
    return seen


def test_the_scheduler_can_pick_exactly_what_the_rule_allows():
    seen = Counter()
    for seed in SEEDS:
        try:
            seen += churn(seed)
        except (AssertionError, NoCapacity) as error:
            error.add_note(f"The seed is {seed}.")
            raise
    assert min(seen[case] for case in ("whole", "partial", "outside", "taken")) > 2 * len(SEEDS)
