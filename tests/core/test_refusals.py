import pytest
from core.hardware import A100, BITSTREAMS, FPGA, card, fleet_of, functions, profiles, spec

from partita.core.errors import Invalid, NoCapacity
from partita.core.inventory import Foreign, Loaded
from partita.core.model import Model, Profile
from partita.core.offline import OfflineFleet


def reasons(offline, *requests, **fields):
    with pytest.raises(NoCapacity) as refusal:
        offline.claim(spec(*requests, **fields))
    return refusal.value.reasons


def host(models, *cards):
    return OfflineFleet(models, BITSTREAMS, {"host-0": cards})


def test_each_device_is_counted_once_with_its_own_reason():
    offline = host(
        [A100, FPGA],
        card(FPGA),
        card(A100, 0, health="failed"),
        card(A100, 1, health="failed"),
        card(A100, 2, layouts=("whole",)),
        card(A100, 3, foreign=(Foreign("whole"),)),
        card(A100, 4, foreign=(Foreign("1g.5gb", 0), Foreign("1g.5gb", 4))),
        card(A100, 5, foreign=(Foreign("4g.20gb", 0), Foreign("1g.5gb", 4))),
    )
    assert reasons(offline, "3g.20gb") == [
        "3g.20gb: 2 of 7 devices have failed.",
        "3g.20gb: 1 of 7 devices has enough free slots, but not at a position where 3g.20gb can start (0, 4).",
        "3g.20gb: 1 of 7 devices has no profile 3g.20gb.",
        "3g.20gb: 1 of 7 devices has too few free slots for 3g.20gb.",
        "3g.20gb: 1 of 7 devices is full.",
        "3g.20gb: 1 of 7 devices is not allowed to use the layout mig.",
    ]


def test_a_layout_in_use():
    offline = fleet_of(A100)
    offline.claim(spec("1g.5gb"))
    assert reasons(offline, "whole") == [
        "whole: the one device is in layout mig, which can change only when a device is empty."
    ]


def test_fixed_programming():
    offline = host([FPGA], *(card(FPGA, n, programming="fixed", loaded=(Loaded("small", "zip-s", 0),)) for n in (0, 1)))
    assert reasons(offline, *functions(crypto=1), "whole") == [
        (
            "function crypto: both devices are never reprogrammed (programming: fixed), "
            "with no suitable unit of crypto free."
        ),
        "whole: both devices are never reprogrammed (programming: fixed), so only loaded functions can be claimed.",
    ]


def test_unknown_names_get_suggestions():
    offline = fleet_of(FPGA)
    assert reasons(offline, "smal") == ["No device in the fleet has a profile 'smal'. Did you mean 'small'?"]
    assert reasons(offline, "zip") == ["No device in the fleet has a profile 'zip'. There is a function of that name."]
    assert reasons(offline, *functions(crpyto=1)) == ["No bitstream gives a function 'crpyto'. Did you mean 'crypto'?"]
    assert reasons(offline, "small", same=["nuna"]) == ["No device has an attribute 'nuna'. Did you mean 'numa'?"]
    assert reasons(offline, "small", nodes=["host0"]) == ["There is no node 'host0'. Did you mean 'host-0'?"]
    assert reasons(offline, {"where": {"device": "fpga-0"}})[0] == "No device has an attribute 'device'."


def test_the_users_own_words_are_not_inflected():
    assert reasons(fleet_of(FPGA, devices=3), {"profile": "small", "where": {"numa": "its"}}) == [
        "small where numa = its: all 3 devices do not pass numa = its."
    ]


def test_an_empty_device_is_not_blamed_on_its_layout():
    model = Model("m", "gpu", profiles={"a": Profile(attributes={"x": 1}), "b": Profile(attributes={"y": 1})})
    offline = host([model], card(model, attributes={"x": 0, "y": 0}))
    assert reasons(offline, {"where": {"x": 1, "y": 1}}) == [
        "any profile where x = 1 and y = 1: the one device has room only in profiles that do not pass `where`."
    ]


def test_too_many_for_one_node():
    assert reasons(fleet_of(A100, nodes=3, devices=2), *profiles({"whole": 3})) == [
        (
            "3 x whole: a claim is granted on one node, and no node has room for more than 2. "
            "Ask for fewer, or make several claims."
        )
    ]


def test_requests_that_fit_only_apart():
    assert reasons(fleet_of(A100, nodes=2), "whole", "1g.5gb") == [
        "No single node has room for these together (whole; 1g.5gb). Ask for less, or make several claims."
    ]


def test_a_constraint_that_stands_in_the_way():
    assert reasons(fleet_of(A100, devices=2), *profiles({"whole": 2}), same=["numa"]) == [
        "There is room on node host-0, but no node has it in a way that meets `same: [numa]`."
    ]


def test_an_empty_fleet():
    assert reasons(OfflineFleet([], [], {}), "whole") == ["No device has been reported yet."]


def test_several_kinds_are_invalid_even_when_only_one_has_room():
    offline = host([A100, FPGA], card(A100), card(FPGA))
    assert offline.claim(spec({"profile": "whole", "where": {"kind": "fpga"}})).grants[0].device == "fpga-0"
    for request in ("whole", {}):
        with pytest.raises(Invalid, match=r"requests\[1\].where: .*several kinds pass \(fpga, gpu\); add `kind`"):
            offline.claim(spec("1g.5gb", request))


@pytest.mark.parametrize("fields", [{"managed": False}, {"pool": "other"}])
def test_a_device_that_cannot_be_claimed_here_adds_no_kind(fields):
    assert host([A100, FPGA], card(A100), card(FPGA, **fields)).claim(spec("whole")).grants[0].device == "gpu-0"


def test_attributes_and_nodes_can_settle_the_kind():
    offline = OfflineFleet([A100, FPGA], [], {"a": [card(A100, attributes={"rack": 1})], "b": [card(FPGA)]})
    assert offline.claim(spec({"profile": "whole", "where": {"rack": 1}})).grants[0].node == "a"
    assert offline.claim(spec("whole", nodes=["b"])).grants[0].node == "b"
