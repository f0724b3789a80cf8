"""Hard but ordinary claims get an answer, well inside the budget. Cost is counted in steps, never seconds."""

from random import Random

import pytest
from core.hardware import A100, FPGA, NIC, card, fill, fleet_of, functions, profiles, spec

from partita.core.allocator.search import STEP_BUDGET, place
from partita.core.allocator.sweep import Budget
from partita.core.catalogue import add_bitstreams
from partita.core.errors import NoCapacity, TooComplex
from partita.core.granting import decide
from partita.core.model import Bitstream, Model, Profile
from partita.core.offline import OfflineFleet


def mig(*counts):
    return profiles(
        {n: c for n, c in zip(("4g.20gb", "3g.20gb", "2g.10gb", "1g.10gb", "1g.5gb"), counts, strict=True) if c}
    )


def eight_ways(n):
    return functions(crypto=n, zip=n, video=n, infer=n) + profiles(dict.fromkeys(FPGA.profiles, n))


def at_least(*sizes, count=1):
    return [{"count": count, "where": {"memory": {"min": f"{size}Gi"}}} for size in sizes]


# Whether each fits an empty node of eight devices.
CASES = {
    "8 of 8": (A100, spec(*profiles({"whole": 8})), True),
    "9 of 8": (A100, spec(*profiles({"whole": 9})), False),
    "56 x 1g": (A100, spec(*mig(0, 0, 0, 0, 56)), True),
    "57 x 1g": (A100, spec(*mig(0, 0, 0, 0, 57)), False),
    "56 open": (A100, spec({"count": 56}), True),
    "57 open": (A100, spec({"count": 57}), False),
    "three sizes, exactly": (A100, spec(*mig(0, 8, 8, 0, 16)), True),
    "three sizes, one over": (A100, spec(*mig(0, 8, 8, 0, 17)), False),
    "five sizes, exactly": (A100, spec(*mig(3, 5, 7, 5, 8)), True),
    "five sizes, one over": (A100, spec(*mig(3, 5, 7, 5, 9)), False),
    "every profile": (A100, spec(*A100.profiles), True),
    "every profile, on devices of its own": (A100, spec(*A100.profiles, distinct=["device"]), True),
    "every profile twice, in one domain": (A100, spec(*A100.profiles, *A100.profiles, same=["numa"]), False),
    "eight open requests": (A100, spec(*at_least(1, 4, 5, 9, 10, 19, 20, 30)), True),
    "9 on distinct devices": (A100, spec(*mig(0, 0, 0, 0, 9), distinct=["device"]), False),
    "8 FPGAs": (FPGA, spec(*profiles({"whole": 8})), True),
    "9 FPGAs": (FPGA, spec(*profiles({"whole": 9})), False),
    "two functions, exactly": (FPGA, spec(*functions(crypto=128, zip=32)), True),
    "two functions, one over": (FPGA, spec(*functions(crypto=128, zip=33)), False),
    "four functions, exactly": (FPGA, spec(*functions(crypto=64, zip=16, video=8, infer=16)), True),
    "four functions, one over": (FPGA, spec(*functions(crypto=64, zip=17, video=8, infer=16)), False),
    "four functions, loosely": (FPGA, spec(*functions(crypto=40, zip=20, video=10, infer=8)), True),
    "eight requests": (FPGA, spec(*eight_ways(1)), True),
    "eight requests of three": (FPGA, spec(*eight_ways(3)), True),
    "eight requests of four": (FPGA, spec(*eight_ways(4)), False),
}


@pytest.mark.parametrize("case", CASES)
def test_on_one_node(case):
    model, asked, fits = CASES[case]
    placed = place(fleet_of(model, devices=8).fleet.index, asked, None, budget=Budget(STEP_BUDGET / 5))
    assert len(placed or ()) == fits * sum(request.count for request in asked.requests)


@pytest.fixture(scope="module")
def busy():
    """For each model, 1,000 nodes that are used unevenly, and then one that is empty."""
    fleets = {}
    for model, requests in ((A100, mig(1, 1, 1, 1, 1)), (FPGA, ["medium", *functions(crypto=1, zip=1, infer=1)])):
        offline, random = fleet_of(model, nodes=1001, devices=8), Random(0)
        for n in range(1000):
            for claim in fill(offline, f"host-{n}", requests, random, 8, policy=random.choice(["pack", "spread"]))[1:]:
                if random.random() < 0.2:
                    offline.release(claim)
        fleets[model.name] = offline.fleet
    return fleets


@pytest.mark.parametrize("case", CASES)
def test_on_a_busy_fleet(case, busy):
    model, asked, fits = CASES[case]
    assert bool(place(busy[model.name].index, asked, None)) == fits


@pytest.mark.parametrize(("count", "fits"), [(256, True), (257, False)])
def test_virtual_functions_cost_a_step_each(count, fits):
    placed = place(fleet_of(NIC).fleet.index, spec(*profiles({"vf": count})), None, budget=Budget(2 * count))
    assert len(placed or ()) == fits * count


@pytest.mark.parametrize(("smallest", "fits"), [(20, True), (21, False)])
def test_eight_sizes_that_share_one_counter(smallest, fits):
    counts = {1: smallest, 2: 10, 3: 8, 4: 10, 6: 8, 8: 5, 12: 4, 16: 9}
    sizes = {f"q{n}": Profile(consumes={"memory": n}) for n in counts}
    index = fleet_of(Model("vgpu", "gpu", counters={"memory": 48}, profiles=sizes), devices=8).fleet.index
    asked = spec(*profiles({f"q{n}": count for n, count in counts.items()}))
    assert bool(place(index, asked, None, budget=Budget(1000))) == fits


def test_a_monster_is_too_complex():
    """Thirty functions in bitstreams that overlap at random, and as many units as only luck would give."""
    offline, random = fleet_of(FPGA, devices=8), Random(0)
    names = [f"f{n}" for n in range(30)]
    images = [Bitstream(f"b{n}", "small", dict.fromkeys(random.sample(names, 3), 1)) for n in range(60)]
    add_bitstreams(offline.fleet, offline.context, images)
    with pytest.raises(TooComplex, match="split the claim"):
        decide(offline.fleet, spec(*functions(**dict.fromkeys(names, 6))))


def test_the_ways_to_share_one_region_are_counted_as_they_are_listed():
    offline = OfflineFleet([FPGA], [Bitstream("wide", "large", {"f": 40})], {})
    offline.report("host-0", [card(FPGA, n, attributes={"n": n}) for n in range(8)])
    requests = [{"function": "f", "count": 20, "where": {"n": {"not": [a, b]}}} for a in range(8) for b in range(a)]
    # One of these leaves a single device for more than it has left.
    requests += [{"function": "f", "count": 79, "where": {"n": {"in": [0, 1]}}}]
    budget = Budget(10_000)
    with pytest.raises(TooComplex):
        place(offline.fleet.index, spec(*requests), None, budget=budget)
    assert budget.spent < 11_000


def test_nodes_that_are_only_looked_at_are_counted():
    index = fleet_of(A100, nodes=200, devices=8).fleet.index
    with pytest.raises(TooComplex):
        place(index, spec(*mig(0, 0, 0, 0, 3), distinct=["numa"]), None, budget=Budget(1000))


def test_many_different_filters_are_counted_before_the_fleet_is_read(busy):
    requests = [{"profile": "1g.5gb", "where": {"numa": {"max": n}}} for n in range(256)]
    with pytest.raises(TooComplex):
        decide(busy[A100.name], spec(*requests))


def test_a_refusal_stays_a_refusal_when_explaining_it_would_cost_too_much(busy):
    fleet = busy[A100.name]
    with pytest.raises(NoCapacity):
        decide(fleet, spec(*profiles({"nothing": 1}), *at_least(*range(41, 200)), nodes=list(fleet.nodes)))


def test_nodes_with_room_for_each_request_but_too_few_slots_for_all_are_not_looked_at():
    asked = spec("7g.40gb", "3g.20gb", "2g.10gb", "1g.5gb")
    assert place(fleet_of(A100, nodes=200, devices=1).fleet.index, asked, None, budget=Budget(20)) is None
