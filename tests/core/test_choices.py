"""Which of several legal answers is given."""

from collections import Counter

import pytest
from core.hardware import A100, BITSTREAMS, FPGA, card, fleet_of, functions, profiles, spec

from partita.core.allocator.search import place
from partita.core.inventory import Loaded
from partita.core.model import Model, Profile
from partita.core.offline import OfflineFleet


def test_packing_fills_one_device_first():
    offline = fleet_of(A100, nodes=2, devices=2)
    grants = [offline.claim(spec("1g.5gb")).grants[0] for _ in range(7)]
    assert {(grant.node, grant.device) for grant in grants} == {("host-0", "gpu-0")}


@pytest.mark.parametrize("scope", [{}, {"nodes": ["host-0", "host-1", "host-2"]}])
def test_spreading_uses_every_node_and_then_every_device(scope):
    offline = fleet_of(A100, nodes=3, devices=2)
    grants = [offline.claim(spec("1g.5gb", policy="spread", **scope)).grants[0] for _ in range(6)]
    assert len({grant.node for grant in grants[:3]}) == 3
    assert len({(grant.node, grant.device) for grant in grants}) == 6


def test_a_spread_claim_is_even_over_the_devices_of_a_quiet_node():
    offline = fleet_of(A100, nodes=2, devices=4)
    claims = [offline.claim(spec(*profiles({"1g.5gb": 8}), policy="spread")) for _ in range(2)]
    assert list(Counter((g.node, g.device) for claim in claims for g in claim.grants).values()) == [2] * 8


def test_the_least_reconfiguration_goes_first():
    cards = {
        "new-layout": card(FPGA, layout="whole"),
        "reprogram": card(FPGA, layout="regions"),
        "idle": card(FPGA, loaded=(Loaded("small", "crypto-s", 5),)),
    }
    offline = OfflineFleet([FPGA], BITSTREAMS, {name: [one] for name, one in cards.items()})
    first, second = (offline.claim(spec(*functions(crypto=1))).grants[0] for _ in range(2))
    assert [(g.node, g.partition.start, g.unit) for g in (first, second)] == [("idle", 5, 0), ("idle", 5, 1)]
    assert offline.claim(spec(*functions(crypto=1), nodes=["new-layout", "reprogram"])).grants[0].node == "reprogram"


def test_an_open_request_takes_the_smallest_profile_that_passes():
    offline = fleet_of(A100, devices=2)
    taken = [offline.claim(spec({"where": {"memory": {"min": f"{n}Gi"}}})).grants[0] for n in (1, 9, 10)]
    assert [grant.partition.profile for grant in taken] == ["1g.5gb", "1g.10gb", "3g.20gb"]


def test_a_name_that_is_small_on_one_model_is_not_taken_where_it_is_large():
    fine = Model("fine", "gpu", profiles={"a": Profile(max=8, consumes={"c": 1})}, counters={"c": 1})
    coarse = Model("coarse", "gpu", profiles={"a": Profile(max=2), "b": Profile(max=4)})
    offline = OfflineFleet([fine, coarse], [], {"x": [card(fine)], "y": [card(coarse)]})
    assert [grant.partition.profile for grant in offline.claim(spec({"count": 2})).grants] == ["b", "b"]


def test_open_requests_go_to_the_node_where_they_are_smallest():
    def model(name, small, large):
        sizes = {"small": Profile(starts=small), "large": Profile(size=4, starts=large)}
        return Model(name, "gpu", slots=16, profiles=sizes)

    one, two = model("one", (0,), (4, 8)), model("two", (0, 1), (4,))
    offline = OfflineFleet([one, two], [], {"x": [card(one)], "y": [card(two)]})
    assert Counter(g.partition.profile for g in offline.claim(spec({"count": 3})).grants) == {"small": 2, "large": 1}


@pytest.mark.parametrize(("constraint", "devices"), [("same", {"gpu-2", "gpu-3"}), ("distinct", {"gpu-0", "gpu-1"})])
def test_a_grant_that_is_placed_again_agrees_with_those_kept(constraint, devices):
    offline = fleet_of(A100, devices=4)
    others = [offline.claim(spec("whole")) for _ in range(2)]
    (kept,) = offline.claim(spec("1g.5gb")).grants
    for claim in others:
        offline.release(claim)
    device = offline.fleet.device_of(kept)
    asked = spec("1g.5gb", "whole", **{constraint: ["numa"]})
    (placed,) = place(offline.fleet.index, asked, [device.node], [(device, kept)])
    assert placed.request == 1
    assert placed.device.report.name in devices
