"""Offers in the pure core: whatever is on offer can be built, all at once."""

import random
from collections import Counter

import pytest

from partita.core import moves
from partita.core.errors import NoCapacity
from partita.core.lifecycle import cleaned_up, release
from partita.core.occupancy import first_conflict
from partita.core.offers import Provider, Shape
from partita.core.offline import OfflineFleet
from partita.core.pinning import Preload, preload
from partita.core.planning import taking
from partita.core.planning.cutting import Demand, Wish
from partita.core.planning.offering import Naming, drop_withdrawn, recut, standings
from partita.core.pools import Pool
from partita.formats.fleets import load_fleet

FLEET = """
models:
  - name: vgpu
    kind: gpu
    profiles: {a: {layout: a, max: 2}, b: {layout: b, max: 4}}
  - name: fpga
    kind: fpga
    slots: 4
    profiles:
      chip: {layout: chip, max: 1}
      small: {layout: regions, starts: 0-3, region: small}
      large: {layout: regions, size: 2, starts: [0, 2], region: large}
bitstreams:
  - {name: security, region: large, functions: {crypto: 2, compress: 1}}
  - {name: video, region: large, functions: {transcode: 1}}
  - {name: radio, region: small, functions: {fec: 3}}
nodes:
  - {name: host, devices: [%s]}
"""


def shapes_of(fleet, device):
    setup = device.shelves[0].setup
    plain = [Shape(name, (), name) for name in setup.allowed]
    pairs = [(function, name) for function, by_profile in setup.images.items() for name in by_profile]
    functions = [Shape(f"{f}-unit", (), name, f, shares=True) for f, name in pairs]
    return plain + functions + [Shape(f"{f}-region", (), name, f) for f, name in pairs]


NAMING = Naming(
    shapes_of, lambda _, node, shape: Provider(shape.resource_class, shape.resource_class, node.name, shape)
)


def wish(name, units=1):
    return Wish(lambda _, shape: shape.resource_class == name, units)


class Host:
    def __init__(self, tmp_path, devices):
        (tmp_path / "fleet.yaml").write_text(FLEET % devices)
        spec = load_fleet(tmp_path / "fleet.yaml")
        offline = OfflineFleet(spec.models.values(), spec.bitstreams.values(), spec.nodes)
        self.fleet, self.context, self.node = offline.fleet, offline.context, offline.fleet.nodes["host"]
        moves.add_pool(self.fleet, self.context, Pool("nova", "openstack"))
        moves.move(self.fleet, self.context, list(self.node.devices.values()), "nova")

    def step(self, demand):
        recut(self.fleet, self.context, self.node, demand, NAMING)
        return {k: v for one in standings(self.fleet, "host").values() for k, v in one.withdrawals.items()}

    def settle(self, **demand):
        for _ in range(10):
            if not (withdrawals := self.step(Demand(**demand))):
                return self.totals()
            drop_withdrawn(self.fleet, self.context, self.node, withdrawals)
        raise AssertionError("the offers never settled")

    def totals(self):
        return {name: one.total for name, one in standings(self.fleet, "host").items() if one.total}

    def take(self, name, programs=None):
        (chosen,) = taking.choose(self.fleet, [taking.Ask(self.fleet.providers[name], programs)])
        holder = self.context.new_id()
        return chosen.offer.id, taking.take(self.fleet, self.context, chosen, holder, "p", f"c{holder}", {})

    def give_back(self, offer, claim):
        taking.give_back(self.fleet, self.context, self.fleet.offers[offer], claim, "it was deleted")
        for grant in list(claim.every_grant()):
            cleaned_up(self.fleet, self.context, grant)

    def check_the_rule(self):
        for device in self.node.devices.values():
            regions = {}
            for grant in device.grants:
                place = (grant.partition, grant.instance) if grant.function else grant.id
                regions.setdefault(place, []).append(grant)
            assert first_conflict(device.model, [grants[0].partition for grants in regions.values()]) is None
            for grants in regions.values():
                assert len({grant.bitstream for grant in grants}) == 1
                assert len({(grant.function, grant.unit) for grant in grants}) == len(grants)


def test_capacity_is_offered_as_something_else_only_once_it_has_been_withdrawn(tmp_path):
    host = Host(tmp_path, "{model: vgpu}")
    assert host.settle() == {"a": 2}
    for_b = Demand(pinned=[wish("b")])
    withdrawals = host.step(for_b)
    assert (len(withdrawals), host.totals()) == (2, {})
    assert host.step(for_b) == withdrawals

    drop_withdrawn(host.fleet, host.context, host.node, withdrawals)
    assert (host.step(for_b), host.totals()) == ({}, {"b": 4})


def test_word_of_an_earlier_withdrawal_does_not_end_a_later_one(tmp_path):
    host = Host(tmp_path, "{model: vgpu}")
    host.settle()
    earlier = host.step(Demand(pinned=[wish("b")]))
    assert host.settle(used={"a": 1}, pinned=[wish("b")]) == {"a": 2}
    later = host.step(Demand(pinned=[wish("b")]))

    drop_withdrawn(host.fleet, host.context, host.node, earlier)
    assert host.step(Demand(pinned=[wish("b")])) == later != earlier


def test_allocations_and_pins_are_packed_so_that_an_exact_fit_fits(tmp_path):
    host = Host(tmp_path, "{model: vgpu, count: 4}")
    pins = [wish("a")] * 4 + [wish("b")] * 8
    assert host.settle(used={"a": 3}, pinned=pins, leaning=[wish("a"), wish("b")]) == {"a": 4, "b": 8}


def test_idle_capacity_is_shared_by_the_shapes_that_were_looked_up(tmp_path):
    host = Host(tmp_path, "{model: vgpu, count: 3}")
    assert host.settle(leaning=[wish("b")]) == {"b": 12}
    assert host.settle(leaning=[wish("a"), wish("b")]) == {"a": 4, "b": 4}


def test_a_region_that_was_given_whole_offers_none_of_its_other_units(tmp_path):
    host = Host(tmp_path, "{model: fpga}")
    host.settle(leaning=[wish("large")])
    _, claim = host.take("large", [(host.fleet.bitstreams["security"], "crypto")])
    assert (claim.grants[0].bitstream, claim.grants[0].function) == ("security", "crypto")
    assert host.settle(leaning=[wish("crypto-unit")]) == {"large": 1, "crypto-unit": 2, "compress-unit": 1}


def test_a_move_ends_once_the_offers_are_withdrawn_and_takes_no_late_allocation(tmp_path):
    host = Host(tmp_path, "{model: vgpu}")
    host.settle()
    held = host.take("a")
    (device,) = host.node.devices.values()
    moves.move(host.fleet, host.context, [device], "native")
    with pytest.raises(NoCapacity):
        host.take("a")
    assert host.settle(used={"a": 2}) == {"a": 1}

    host.give_back(*held)
    assert device.stock is None
    assert host.settle() == {}
    assert device.stock.rooms()["p:b"] == 4


@pytest.mark.parametrize("seed", range(12))
def test_whatever_the_scheduler_picks_can_be_built(tmp_path, seed):
    rng = random.Random(seed)
    host = Host(tmp_path, "{model: vgpu, count: 2}, {model: fpga, count: 2}, {model: nvidia-a30}")
    names = sorted({shape.resource_class for one in host.node.devices.values() for shape in shapes_of(None, one)})
    held, used = [], Counter()
    for _ in range(25):
        pinned, leaning = ([wish(name) for name in rng.sample(names, rng.randrange(3))] for _ in range(2))
        totals = host.settle(used=used, pinned=pinned, leaning=leaning)
        host.fleet.take_changes()
        assert host.settle(used=used) == totals
        assert not host.fleet.take_changes(), "settled offers were cut again"

        free = list((Counter(totals) - used).elements())
        for name in rng.sample(free, rng.choice([min(2, len(free)), len(free)])):
            held.append((name, host.take(name)))
            used[name] += 1
        host.check_the_rule()
        rng.shuffle(held)
        for _ in range(rng.randint(len(held) // 2, len(held))):
            name, its = held.pop()
            host.give_back(*its)
            used[name] -= 1
        # The scheduler can hand these out again before any cut.
        for name in (Counter(totals) - used).elements() if rng.random() < 0.3 else ():
            held.append((name, host.take(name)))
            used[name] += 1
        host.check_the_rule()


def test_a_preload_gives_nobody_the_place_of_what_has_been_allocated(tmp_path):
    host = Host(tmp_path, "{model: fpga}")
    assert host.settle(leaning=[wish("chip")]) == {"chip": 1}
    claim = preload(host.fleet, host.context, "p", "radio", Preload("host", "fpga-0"))
    assert host.settle(used={"chip": 1}, leaning=[wish("small")]) == {}

    release(host.fleet, host.context, "p", claim.name)
    cleaned_up(host.fleet, host.context, claim.grants[0])
    assert host.settle(used={"chip": 1}, leaning=[wish("small")]) == {"chip": 1}
