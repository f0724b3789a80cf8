"""The index is only a cache: whatever it has been through, it answers as a new one would."""

import gc
import tracemalloc

import pytest
from core.hardware import A100, card, spec
from core.properties import check_claim, outcome, rebuilt
from core.worlds import World
from msgspec.structs import replace

from partita.core.allocator.views import Filter
from partita.core.attributes import Bounds
from partita.core.granting import decide
from partita.core.offline import OfflineFleet
from partita.core.requests import ClaimSpec


def shelving(view, index):
    """Which devices share each shelf, in terms that two indexes have in common."""
    return sorted(
        [(index.devices[n].node.name, index.devices[n].report.id) for n in ordinals]
        for ordinals in view.shelves.values()
    )


def compare_with_a_new_index(seed, steps):
    """Returns how many views were made, and how many are left."""
    world = World(seed, nodes=40, devices=4)
    index, views = world.fleet.index, set()
    for step in range(steps):
        single = ClaimSpec(
            (replace(world.request(1), where={**world.where(), **world.where(), "numa": Bounds(none_of=step % 50)}),)
        )
        # Spreading always reads a view, where packing probes first.
        single = replace(single, policy="spread" if step % 2 else "pack")
        asked = world.spec() if step % 3 == 0 else single
        if step % 4 == 0:
            fresh = rebuilt(world.fleet)
            assert outcome(world.fleet, asked) == outcome(fresh, asked)
            assert index.rooms.total() == fresh.index.rooms.total()
            for view in (index.everything, *index._views.values()):
                assert shelving(view, index) == shelving(fresh.index.view(view.filter), fresh.index)
                assert view.size == sum(map(view.filter.passes, index.devices.values()))
        if asked is single:
            check_claim(world, asked)
        views.update(index._views.values())
        if world.chance(0.3):
            world.release()
        world.disturb()
    assert {view for device in index.devices.values() for view in device.views if view.shelves} <= {
        index.everything,
        *index._views.values(),
    }
    return len(views), len(index._views)


@pytest.mark.parametrize("seed", [2, 4])
def test_an_index_under_churn_equals_a_new_one(seed):
    made, left = compare_with_a_new_index(seed, 100)
    assert made > left > 0


def racks(nodes):
    return OfflineFleet([A100], [], {f"host-{n}": [card(A100, attributes={"rack": n})] for n in range(nodes)})


def test_large_filters_are_not_kept():
    offline = racks(30)
    tracemalloc.start()
    try:
        for n in range(30):
            others = [f"{n}-{i}".ljust(1000, "x") for i in range(1000)]
            asked = spec({"profile": "whole", "where": {"rack": {"in": [n, *others]}}}, policy="spread")
            assert decide(offline.fleet, asked)[0].device.node.name == f"host-{n}"
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 15 * 2**20


def test_a_filter_that_most_devices_pass_earns_no_view():
    offline = racks(100)
    assert offline.claim(spec({"profile": "whole", "where": {"rack": {"min": 3}}})).grants[0].node == "host-3"
    assert not offline.fleet.index.has_view(Filter({"rack": Bounds(min=3)}))


def test_a_rare_device_is_found_past_the_probes_and_followed_when_it_changes():
    offline, asked = racks(100), spec({"profile": "1g.5gb", "where": {"rack": 90}})
    assert offline.claim(asked).grants[0].node == "host-90"
    assert offline.fleet.index.has_view(Filter({"rack": 90}))
    offline.report("host-90", [card(A100, attributes={"rack": 0})])
    offline.report("host-70", [card(A100, attributes={"rack": 90})])
    assert offline.claim(asked).grants[0].node == "host-70"
