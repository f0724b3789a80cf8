"""What is published for a card, in each state that it can be in."""

import pytest
from kubernetes.scheduler import Scheduler
from kubernetes.slicing import LATER, NO_COUNTERS, OLD, Bench
from msgspec.structs import replace

from partita.core import lifecycle, moves
from partita.core.catalogue import add_model
from partita.core.errors import NoCapacity
from partita.core.inventory import DeviceReport, Foreign, Loaded
from partita.core.model import Bitstream, Model, Profile
from partita.formats.builtin import builtin_models
from partita.kubernetes.slices import Abilities, Busy, choose

A100 = builtin_models()["nvidia-a100-40gb"]
TWO_TYPES = Model("two", "gpu", profiles={"a": Profile("a", max=2, uses=("vm",)), "b": Profile("b", max=4)})
FPGA = Model(
    "eight",
    "fpga",
    slots=8,
    profiles={
        "whole": Profile("whole", max=1),
        "small": Profile("eight", starts=tuple(range(8)), region="small"),
        "large": Profile("four", 2, (0, 2, 4, 6), region="large"),
    },
)
IMAGES = [Bitstream("security", "large", {"crypto": 2, "compress": 1}), Bitstream("video", "small", {"encode": 1})]
TAINTS = Abilities(taints=True)


def starts(bench, abilities=OLD, **wanted):
    scheduler = bench.scheduler(abilities)
    return [scheduler.value(name, "start") for name in scheduler.free(bench.claims, **wanted)]


def change_model(bench, model):
    add_model(bench.fleet, bench.context, model)
    bench.change(model=model.digest)


@pytest.mark.parametrize("model", builtin_models().values(), ids=builtin_models())
def test_a_built_in_model_is_published_whole_and_each_name_leads_back(model):
    bench = Bench.of(model, 9 if model is A100 else 2)
    for abilities in (OLD, LATER):
        published = bench.publish(abilities)
        assert not published.left_out
        assert {len(published.devices[card]) for card in bench.node.devices} == {model.positions + 1}
    scheduler = Scheduler(published.slices)
    for name in published.devices["id-1"]:
        ((_, device, choice),) = choose(bench.fleet, bench.node, [name])
        assert (device.report.name, choice.partition.profile, choice.partition.start) == tuple(
            scheduler.value(name, key) for key in ("card", "profile", "start")
        )


@pytest.mark.parametrize(("model", "counters"), [(A100, 8), (TWO_TYPES, 2), (FPGA, 12)])
def test_few_counters_are_needed(model, counters):
    assert len(Bench.of(model, bitstreams=IMAGES).scheduler().sizes) == counters


def test_the_best_positions_and_the_smallest_profiles_come_first():
    bench = Bench.of(A100)
    assert starts(bench, profile="3g.20gb") == [4, 0]
    assert starts(bench, profile="1g.5gb")[:3] == [6, 5, 4]
    assert bench.free()[0] in bench.free(profile="1g.5gb")
    # Not merely the highest: here that one would block the large profile.
    profiles = {"small": Profile(starts=(0, 1, 2)), "large": Profile(size=2, starts=(1,))}
    assert starts(Bench.of(Model("m", "gpu", slots=3, profiles=profiles)), profile="small")[0] == 0


@pytest.mark.parametrize("abilities", [OLD, LATER])
def test_ordinary_claims_change_nothing(abilities):
    bench = Bench.of(A100, 2)
    before = bench.publish(abilities)
    for profile in ("1g.5gb", "3g.20gb", "7g.40gb", "2g.10gb"):
        name = bench.free(abilities, profile=profile)[0]
        assert bench.publish(abilities, also=[name]) == before
        bench.take(name)
        assert bench.publish(abilities) == before
    for name in list(bench.claims):
        bench.start_release(bench.claims[name])
        assert bench.publish(abilities) == before
        del bench.claims[name]
        assert bench.publish(abilities) == before


def test_a_card_in_use_comes_before_idle_ones_and_keeps_its_slice():
    bench = Bench.of(A100, 8)
    before = bench.publish().slices
    bench.take(bench.free(card="card-6", profile="1g.5gb")[0])
    after = bench.publish().slices
    first, second = after
    assert after[first] == before[first]
    assert after[second]["devices"][0]["attributes"]["card"] == {"string": "card-6"}
    assert after[second]["sharedCounters"] == before[second]["sharedCounters"]


def test_names_that_are_spelt_alike_or_are_long_stay_apart():
    words = ["1g.5gb", "1g-5gb", "1G_5GB", "日本", "한국", "x" * 255 + "a", "x" * 255 + "b", "-", "a-at1", "a-n0-u1"]
    model = Model("m" * 200, "gpu", profiles={word: Profile(max=1) for word in words})
    bench = Bench.of(model, 0, name="n" * 209 + "." + "n" * 43)
    bench.offline.report(bench.name, [DeviceReport(word, word, model.digest, pool="k") for word in words])
    scheduler = bench.scheduler()
    placed = choose(bench.fleet, bench.node, list(scheduler.devices))
    assert len({(one.device, one.choice.partition) for one in placed}) == len(words) ** 2
    assert len({scheduler.value(name, "card") for name in scheduler.devices}) == len(words)


def test_names_are_the_same_in_every_release():
    assert Bench.of(A100).free(profile="3g.20gb")[0] == "id-0-3g-20gb-obymkjae-at4"
    assert Bench.of(FPGA, bitstreams=IMAGES).free(function="crypto")[1] == "id-0-crypto-hbptn6gt-at6-u1"


def test_a_name_outlasts_a_new_name_and_a_new_model_of_its_card():
    bench = Bench.of(A100)
    name = bench.free(profile="3g.20gb")[0]
    bench.change(name="renamed")
    change_model(bench, replace(A100, name="other", profiles={"3g.20gb": A100.profiles["3g.20gb"]}))
    assert bench.free(card="renamed")[0] == name
    assert bench.take(name).grants[0].partition.start == 4


@pytest.mark.parametrize("abilities", [OLD, TAINTS, NO_COUNTERS])
def test_an_allocated_device_stays_when_its_profile_or_its_card_has_gone(abilities):
    bench = Bench.of(A100)
    bench.take(name := bench.free(profile="3g.20gb")[0])
    change_model(bench, TWO_TYPES)
    assert name in bench.publish(abilities).devices["id-0"]
    assert not bench.free(abilities)
    bench.offline.report("node", [])
    assert bench.publish(abilities).devices == {"id-0": [name]}
    assert list(bench.scheduler(abilities, also=["unknown"]).devices) == [name, "unknown"]
    with pytest.raises(NoCapacity):
        choose(bench.fleet, bench.node, [name])


def test_a_card_whose_grants_no_longer_fit_overdraws_no_counter():
    bench = Bench.of(TWO_TYPES, 2)
    for name in bench.free(card="card-0", profile="b"):
        bench.take(name)
    change_model(bench, replace(TWO_TYPES, profiles={"b": Profile("b", max=2)}))
    assert min(bench.scheduler(TAINTS).left(bench.claims).values()) >= 0
    assert len(bench.free(TAINTS)) == 6


@pytest.mark.parametrize("suffix", ["at7", "at06", "n6", "at6-u0", "at6\n", "at" + "9" * 5000, ""])
def test_a_name_that_was_never_published_is_refused(suffix):
    bench = Bench.of(A100)
    with pytest.raises(NoCapacity):
        choose(bench.fleet, bench.node, [bench.free()[0].removesuffix("at6") + suffix])


def test_names_are_checked_together_and_wait_only_for_releases():
    bench = Bench.of(A100)
    (high, low), (small, *_) = bench.free(profile="3g.20gb"), bench.free(profile="1g.5gb")
    for names, why in (([high, small], "its slots are taken"), ([low, low], "allocated twice")):
        with pytest.raises(NoCapacity) as refusal:
            choose(bench.fleet, bench.node, names)
        assert why in refusal.value.reasons[0]
    bench.start_release(bench.take(high))
    bench.fleet.take_changes()
    with pytest.raises(Busy):
        choose(bench.fleet, bench.node, [low, small])
    assert not bench.fleet.changes
    bench.take(low)
    with pytest.raises(NoCapacity):
        choose(bench.fleet, bench.node, [small, low])


def test_a_profile_for_vms_only_is_granted_for_a_vm():
    bench = Bench.of(TWO_TYPES)
    assert bench.take(bench.free(profile="a", use="vm")[0]).grants[0].use == "vm"


@pytest.mark.parametrize("holder", ["foreign", "blocked", "orphan"])
def test_what_is_held_outside_lowers_the_counters(holder):
    bench = Bench.of(A100)
    devices, name = bench.publish().devices, bench.free(profile="3g.20gb")[0]
    if holder == "foreign":
        bench.change(foreign=(Foreign("3g.20gb", 4),))
    else:
        claim = bench.take(name)
        if holder == "blocked":
            bench.start_release(claim)
            claim.grants[0].trouble = "in use"
        assert min(bench.scheduler().left([name]).values()) == 0
        bench.claims.clear()
    assert bench.publish().devices == devices
    assert sorted(starts(bench, profile="1g.5gb")) == [0, 1, 2, 3]
    assert not bench.free(profile="whole")


CLOSINGS = {
    "failed": lambda bench, device: bench.change(health="failed"),
    "paused": lambda bench, device: bench.change(paused="for now"),
    "held-back": lambda bench, device: lifecycle.hold_back(bench.fleet, bench.context, device.grants[0], 60),
    "silent": lambda bench, device: bench.fleet.set_hearers(bench.node, ()),
    "moving": lambda bench, device: moves.move(bench.fleet, bench.context, [device], "native"),
}


@pytest.mark.parametrize("why", CLOSINGS)
def test_a_closed_card_is_tainted_or_else_keeps_only_what_is_allocated(why):
    bench = Bench.of(A100)
    name, other, *_ = every = bench.free()
    bench.take(name)
    CLOSINGS[why](bench, bench.node.devices["id-0"])
    taint = {"key": "partita.dev/closed", "value": why, "effect": "NoSchedule"}
    assert [device["taints"] for device in bench.scheduler(TAINTS).devices.values()] == [[taint]] * len(every)
    assert list(bench.scheduler().devices) == [name]
    with pytest.raises(NoCapacity):
        choose(bench.fleet, bench.node, [other])


def test_a_card_of_another_pool_has_only_a_late_allocation():
    bench = Bench.of(A100)
    name = bench.free()[0]
    moves.move(bench.fleet, bench.context, list(bench.node.devices.values()), "native")
    assert bench.publish(TAINTS).slices == {}
    assert list(bench.scheduler(TAINTS, also=[name]).devices) == [name]
    with pytest.raises(NoCapacity) as refusal:
        choose(bench.fleet, bench.node, [name])
    assert refusal.value.reasons == ["The card node/card-0 is not in a Kubernetes pool."]


def test_a_loaded_region_comes_first_and_is_all_that_a_fixed_card_has():
    bench = Bench.of(FPGA, bitstreams=IMAGES, loaded=(Loaded("large", "security", 2),))
    assert starts(bench, function="crypto")[:3] == [2, 2, 6]
    bench.change(programming="fixed")
    assert starts(bench) == [2, 2, 2]


def test_a_region_in_trouble_gives_no_more_units():
    bench = Bench.of(FPGA, bitstreams=IMAGES)
    claim = bench.take(bench.free(function="crypto", start=6)[0])
    assert len(bench.free(start=6)) == 2
    claim.grants[0].trouble = "it was changed from outside"
    assert not bench.free(start=6)
    assert len(bench.free(function="crypto")) == 6


def test_a_foreign_unit_in_an_allocated_region_overdraws_no_counter():
    bench = Bench.of(FPGA, bitstreams=IMAGES)
    bench.take(bench.free(profile="large", raw=True, start=6)[0])
    bench.change(foreign=(Foreign("large", 6, function="crypto", unit=0),))
    assert min(bench.scheduler().left(bench.claims).values()) >= 0
    assert not bench.free(start=6)


def test_attributes_are_typed_and_what_does_not_fit_is_named():
    good = {"numa": 1, "ecc": True, "driver-version": "550.54.05", "9lives": 1.5, "bar": "1000k", "memory": 2**30}
    shared = {"pci_address": "0000:3b:00.0", "pcie_root": "pci0000:3a"}
    bad = {"tags": ["x"], "note": "é" * 33, "k" * 33: 1, "profile": "x", "huge": 2**63, "z-z": 1, "z.z": 2}
    filler = {f"f{n}": n for n in range(13)}
    published = Bench.of(TWO_TYPES, attributes=good | shared | bad | filler).publish()
    device = next(iter(Scheduler(published.slices).devices.values()))
    assert device["capacity"] == {"memory": {"value": "1Gi"}, "bar": {"value": "1M"}}
    expected = {
        "numa": {"int": 1},
        "ecc": {"bool": True},
        "driver_version": {"version": "550.54.5"},
        "_9lives": {"string": "1.5"},
        "resource.kubernetes.io/pciBusID": {"string": "0000:3b:00.0"},
        "resource.kubernetes.io/pcieRoot": {"string": "pci0000:3a"},
    }
    assert {key: device["attributes"].get(key) for key in expected} == expected
    assert {one.what for one in published.left_out} == {f"the attribute {key}" for key in bad}


def test_a_node_that_kubernetes_could_not_name_publishes_nothing():
    published = Bench.of(A100, name="Node_1").publish()
    assert not published.slices
    assert "Node_1" in published.left_out[0].why
