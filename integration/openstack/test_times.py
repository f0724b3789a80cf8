"""Measures a look-up and a boot. The figures are printed at the end of the run, and nothing depends on them."""

import time

from stack.checks import on_offer, part_of
from stack.fleets import A, B, gpus


def test_a_look_up_has_cut_its_offers_when_it_answers(compute, record_property):
    compute.start_partita(gpus(compute1=2, compute2=2), pin_seconds=2, look_up_seconds=120)
    compute.add_flavor("a", A)
    compute.add_flavor("b", B)
    as_nova = compute.cloud.api("partita", "demo", as_nova=True)
    for turn, (name, group, units) in enumerate([("a", A, 8), ("b", B, 16)] * 4):
        for what in ("cuts 4 GPUs on 2 hosts again", "changes no offer"):
            began = time.monotonic()
            as_nova.call("GET", "/device_profiles", name=name)
            # The first two make the providers.
            if turn > 1:
                record_property(f"a look-up that {what}", time.monotonic() - began)
            assert on_offer(compute, group).total() == units
        time.sleep(2)


def test_boots_of_alternate_types_on_one_gpu(compute, record_property):
    partita = compute.start_partita(gpus(compute1=1))
    compute.add_flavor("a", A)
    compute.add_flavor("b", B)
    compute.add_flavor("plain", accelerated=False)
    for flavor in ["a", "b", "plain"] * 3:
        began = time.monotonic()
        view = compute.boot(flavor)
        what = "no accelerator" if flavor == "plain" else "a vGPU of another type than the last"
        record_property(f"boot to ACTIVE with {what}", time.monotonic() - began)
        assert view["status"] == "ACTIVE"
        if flavor != "plain":
            assert part_of(compute, partita, view)["present"]["profile"] == f"type-{flavor}"
        compute.delete(view["id"])
