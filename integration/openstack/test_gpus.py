"""GPUs that give 2 vGPUs of type A or 4 of type B, and change between them on demand."""

import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from stack.checks import (
    assert_nothing_is_left,
    assert_refused_by_the_scheduler,
    node_of,
    on_offer,
    own_parts,
    part_of,
    parts_of,
    wait_for_offers,
)
from stack.fleets import A, B, gpus

ROUNDS = int(os.environ.get("PARTITA_ROUNDS", 2))


def profile_of(part):
    return part["present"]["profile"]


def test_one_gpu_changes_type_once_its_server_has_gone(compute):
    partita = compute.start_partita(gpus(compute2=1))
    compute.add_flavor("a", A)
    compute.add_flavor("b", B)

    a = compute.boot("a")
    assert profile_of(part_of(compute, partita, a)) == "type-a"
    assert a["OS-EXT-SRV-ATTR:hypervisor_hostname"] == "compute2.example.test"
    refused = compute.boot("b")
    assert_refused_by_the_scheduler(refused)

    compute.delete(a["id"])
    b = compute.boot("b")
    assert [profile_of(part) for part in own_parts(compute, partita, [b])] == ["type-b"]
    compute.delete(b["id"], refused["id"])
    assert_nothing_is_left(compute, partita)


def test_three_as_in_one_call_boot_on_gpus_that_were_offered_as_b(compute):
    partita = compute.start_partita(gpus(compute1=2, compute2=2))
    compute.add_flavor("a", A)
    compute.add_flavor("b", B)
    compute.delete(compute.boot("b")["id"])
    wait_for_offers(compute, B, 16)
    assert not on_offer(compute, A)

    servers = compute.create("a", 3)
    parts = own_parts(compute, partita, compute.settled(*servers))
    assert [profile_of(part) for part in parts] == ["type-a"] * 3
    compute.delete(*servers)
    assert_nothing_is_left(compute, partita)


def burst(compute, partita, flavors):
    """Boots them all at once, checks the ACTIVE ones, and deletes them. Returns their partitions, and the others."""
    with ThreadPoolExecutor(len(flavors)) as pool:
        servers = [server for [server] in pool.map(compute.create, flavors)]
    views = compute.settled(*servers)
    active = [view for view in views if view["status"] == "ACTIVE"]
    parts = own_parts(compute, partita, active)
    assert [profile_of(part) for part in parts] == [f"type-{view['flavor']['original_name']}" for view in active]
    compute.delete(*servers)
    assert_nothing_is_left(compute, partita)
    return parts, [view for view in views if view not in active]


def mixed(seed, **counts):
    flavors = list(Counter(counts).elements())
    random.Random(seed).shuffle(flavors)
    return flavors


def test_a_burst_that_fits_exactly_goes_wholly_active(compute):
    partita = compute.start_partita(gpus(compute1=2, compute2=2))
    compute.add_flavor("a", A)
    compute.add_flavor("b", B)
    for seed in range(ROUNDS):
        gpus_of_a = (2, 3, 1)[seed % 3]
        _, others = burst(compute, partita, mixed(seed, a=2 * gpus_of_a, b=4 * (4 - gpus_of_a)))
        assert [(view["name"], view["fault"]["message"]) for view in others] == [], f"in round {seed}"


def test_in_a_burst_that_is_too_large_only_the_scheduler_refuses(compute):
    partita = compute.start_partita(gpus(compute1=2, compute2=1))
    compute.add_flavor("a", A)
    compute.add_flavor("b", B)
    for seed in range(ROUNDS):
        parts, others = burst(compute, partita, mixed(seed, a=5, b=7))
        assert others
        for view in others:
            assert_refused_by_the_scheduler(view)
        assert len({part["device"] for part in parts}) == 3, f"a GPU stayed idle in round {seed}"


def test_a_provider_for_each_device_lets_a_flavor_isolate_its_groups(compute):
    partita = compute.start_partita(gpus(compute1=1, compute2=2), pool={"providers": "device"})
    compute.add_flavor("apart", A, A, group_policy="isolate")

    view = compute.boot("apart")
    parts = parts_of(compute, partita, view)
    assert node_of(view) == "compute2"
    assert sorted(part["device"] for part in parts) == ["compute2:gpu-0", "compute2:gpu-1"]
    compute.delete(view["id"])
    assert_nothing_is_left(compute, partita)
