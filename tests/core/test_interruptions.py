"""Decisions that are stopped for taking long, and those made on a copy of the fleet."""

import pickle
from collections import Counter
from contextlib import suppress

import pytest
from core import oracle
from core.hardware import A100, FPGA, card, fleet_of, spec
from core.properties import check_claim, check_units, outcome, rebuilt
from core.worlds import World

from partita.core import granting
from partita.core.allocator.pace import Lengthy, Unindexed
from partita.core.errors import Invalid, NoCapacity, Rejected
from partita.core.granting import decide, decide_briefly, only_raw
from partita.core.lifecycle import make_claim
from partita.core.plans import carry_out, plan_of


@pytest.mark.parametrize("seed", range(3))
def test_a_stopped_decision_changes_no_later_one(seed, monkeypatch):
    world, stops = World(seed, nodes=20, devices=3), Counter()
    for _ in range(60):
        asked = world.spec()
        monkeypatch.setattr(granting, "BRIEF_STEPS", world.random.randrange(60))
        try:
            decide_briefly(world.fleet, asked)
        except Rejected as error:
            stops[type(error)] += 1
        # While an index is half built.
        world.disturb()
        expected = outcome(rebuilt(world.fleet), asked)
        assert outcome(world.fleet, asked) == expected
        with suppress(NoCapacity, Invalid):
            world.granted(world.offline.claim(asked))
    assert stops[Lengthy] > 0 < stops[Unindexed]


def test_a_plan_is_carried_out_only_while_it_is_legal():
    seen = Counter()
    for seed in range(25):
        world = World(seed)
        for _ in range(20):
            asked = world.spec()
            try:
                plan = plan_of(decide(world.fleet, asked))
            except Rejected:
                world.release()
                continue
            assert plan_of(carry_out(world.fleet, plan)) == plan
            world.random.choice([world.disturb, world.release, lambda w=world, a=asked: check_claim(w, a)])()
            cards = world.cards(plan[0].node)
            try:
                placed = carry_out(world.fleet, plan)
            except Lengthy:
                seen["stale"] += 1
                continue
            if not asked.name:
                claim, _ = make_claim(world.fleet, world.offline.context, "default", asked, lambda *_, p=placed: p)
                world.fleet.take_changes()
                oracle.check_grants(cards, asked, claim.grants)
                world.granted(claim)
                check_units(world)
                seen["held"] += 1
    assert min(seen["stale"], seen["held"]) > 20


@pytest.mark.parametrize("error", [NoCapacity(["full."]), Invalid("bad", ("requests", 0))])
def test_a_refusal_comes_back_from_another_process_as_it_was(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_a_claim_that_is_not_raw_gets_functions_and_other_cards_only():
    offline = fleet_of(FPGA)
    for request in ("whole", "small", {}):
        asked = spec(request, raw=False)
        assert only_raw(offline.fleet, asked) == asked.requests[0]
        with pytest.raises(NoCapacity) as refusal:
            offline.claim(asked)
        assert "only functions" in refusal.value.reasons[0]
    assert offline.claim(spec({"function": "crypto"}, raw=False)).grants[0].function == "crypto"
    offline.fleet.put_model(A100)
    offline.report("gpus", [card(A100)])
    assert only_raw(offline.fleet, spec("whole")) is None
    assert offline.claim(spec("whole", raw=False)).grants[0].node == "gpus"
