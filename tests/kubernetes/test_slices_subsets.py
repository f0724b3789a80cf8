"""Cards that cannot be published whole, and the pending claims that decide what they show."""

import pytest
from kubernetes.scheduler import Scheduler
from kubernetes.slicing import CLASSES, LATER, NO_COUNTERS, OLD, Bench, asking, equal, pending, request

from partita.core.inventory import Foreign
from partita.core.model import Bitstream, Model, Profile
from partita.formats.builtin import builtin_models
from partita.kubernetes.slices import wants_of

A100 = builtin_models()["nvidia-a100-40gb"]
COUNTS = (48, 24, 16, 12, 8, 6, 4, 3, 2, 1)
VGPU = Model("ten", "gpu", profiles={f"t{n}": Profile(f"t{n}", max=n) for n in COUNTS})
NIC = Model("nic", "nic", profiles={"vf": Profile("vfs", max=256), "whole": Profile("whole", max=1)})
FIELD = 'device.attributes["partita.dev"]'
MEMORY = 'device.capacity["partita.dev"].memory'


@pytest.mark.parametrize("abilities", [OLD, LATER, NO_COUNTERS])
def test_vgpu_types_in_turn_fill_one_card(abilities):
    bench = Bench.of(VGPU)
    assert bench.publish(abilities).left_out
    for n in COUNTS[::3]:
        cut = bench.publish(abilities, asking(profile=f"t{n}"))
        names = Scheduler(cut.slices).free(profile=f"t{n}")
        assert len(names) == n
        for name in names[:2]:
            bench.take(name)
        assert bench.publish(abilities, asking(profile="t48" if n == 1 else "t1")) == cut
        for name in names[:2]:
            bench.release(name)


@pytest.mark.parametrize("abilities", [OLD, LATER, NO_COUNTERS])
def test_many_functions_of_a_card_span_slices(abilities):
    bench = Bench.of(NIC, foreign=(Foreign("vf"),))
    assert len(bench.free(abilities, profile="vf")) >= 255
    bench.change(foreign=())
    assert len(bench.free(abilities, profile="vf")) == 256
    assert bench.free(abilities, asking(profile="whole"), profile="whole")


def test_one_of_many_bitstreams_is_published_when_it_is_wanted():
    model = Model("f", "fpga", slots=4, profiles={"r": Profile(starts=(0, 1, 2, 3), region="r")})
    bench = Bench.of(model, bitstreams=[Bitstream(f"b{n:03}", "r", {f"f{n}": 2}) for n in range(200)])
    assert not bench.free(function="f199")
    for function in ("f199", "f198", "f199"):
        bench.take(bench.free(OLD, asking(function=function), function=function)[0])
    assert {claim.grants[0].partition.start for claim in bench.claims.values()} == {2, 3}


def test_without_counters_the_free_room_is_cut_for_the_oldest_claims():
    bench = Bench.of(A100, 2)
    bench.take(bench.free(NO_COUNTERS)[0])
    waiting = [*asking(profile="4g.20gb"), *asking(profile="7g.40gb"), *asking(profile="3g.20gb")]
    scheduler = bench.scheduler(NO_COUNTERS, waiting)
    free = [(scheduler.value(name, "card"), scheduler.value(name, "profile")) for name in scheduler.free(bench.claims)]
    assert sorted(free) == [("card-0", "1g.5gb"), ("card-0", "1g.5gb"), ("card-0", "4g.20gb"), ("card-1", "7g.40gb")]


def test_a_claim_that_is_served_already_or_cannot_be_changes_nothing():
    bench = Bench.of(A100)
    other_node = pending(request(equal(profile="3g.20gb")), request(equal(function="crypto"), name="two"))
    for waiting in (asking(7, profile="1g.5gb"), asking(3, profile="3g.20gb"), asking(kind="fpga"), other_node):
        assert bench.publish(NO_COUNTERS, waiting) == bench.publish(NO_COUNTERS)


def test_a_claim_for_one_card_is_cut_on_one_card():
    bench = Bench.of(A100, 2)
    bench.take(bench.free(NO_COUNTERS)[0])
    both = request(equal(profile="4g.20gb")), request(equal(profile="3g.20gb"), name="two")
    waiting = pending(*both, constraints=[{"matchAttribute": "partita.dev/card"}])
    assert len(bench.free(NO_COUNTERS, waiting, card="card-1")) == 2
    assert bench.free(NO_COUNTERS, waiting, card="card-1", profile="4g.20gb")


def test_the_first_option_that_has_room_is_cut():
    options = [request(equal(profile=name))["exactly"] for name in ("none", "4g.20gb", "3g.20gb")]
    assert Bench.of(A100).free(NO_COUNTERS, pending({"name": "one", "firstAvailable": options}), profile="4g.20gb")


def test_other_drivers_requests_are_passed_over():
    nic = request('device.driver == "nic.example"', name="nic")
    assert not pending(nic)
    assert pending(nic, request(equal(profile="7g.40gb"))) == asking(profile="7g.40gb")
    assert not wants_of({"spec": {"devices": {"requests": [request()]}}}, {})
    assert not wants_of({"spec": {}}, CLASSES)


SELECTORS = [
    (f"{FIELD}.profile == '3g.20gb'", "3g.20gb"),
    (f'"4g.20gb" == {FIELD}["profile"]', "4g.20gb"),
    (f'{FIELD}.profile in ["none", "2g.10gb"]', "2g.10gb"),
    (f'({FIELD}.profile == "a||b" || {FIELD}.sm >= 56) && !{FIELD}.raw // large\n', "4g.20gb"),
    (f'!({FIELD}.layout != "whole")', "whole"),
    (f'{MEMORY}.compareTo(quantity("19Gi")) >= 0', "3g.20gb"),
    (f'has({MEMORY}) && {MEMORY}.isGreaterThan(quantity("20Gi")) && {FIELD}.layout == "mig"', "7g.40gb"),
    (f'{FIELD}.profile == "2g.10gb" && {FIELD}.product.startsWith("A")', "2g.10gb"),
    (f"{FIELD}.size == 4 && {FIELD}.start == 4", "3g.20gb"),
]
UNREAD = [
    (f'{FIELD}.profile.matches("^7g")', "1g.5gb"),
    (f"true ? {FIELD}.sm == 14 : false && {FIELD}.sm == 98", "1g.5gb"),
    ("(" * 500 + "true" + ")" * 500, "1g.5gb"),
    (" || ".join([equal(profile="whole")] * 100), "1g.5gb"),
]


@pytest.mark.parametrize(("expression", "profile"), SELECTORS + UNREAD, ids=lambda text: text[-40:])
def test_the_documented_selectors_are_understood_and_any_other_passes(expression, profile):
    scheduler = Bench.of(A100).scheduler(NO_COUNTERS, pending(request(expression)))
    assert scheduler.value(scheduler.free()[-1], "profile") == profile
