"""What seeds have found, as scripts: a seed's run changes with every change to the code."""

import asyncio

from msgspec.structs import replace

from partita.api.replies import Claim
from partita.openstack.naming import OURS
from simulation.ending import until
from simulation.fleet import ROOM, request_for
from simulation.users import ask, release
from simulation.world import Plan, run


def test_a_stopped_node_falls_silent_again_when_the_store_goes_back_under_running_replicas():
    async def script(world):
        host, backup = world.hosts[0], world.database.back_up()
        host.stop()
        await until(world, "liveness", lambda _: world.judge.rows.is_live(host.node) and "it is live")
        await asyncio.sleep(1)
        world.database.restore(backup)
        assert world.judge.rows.is_live(host.node)
        await until(world, "liveness", lambda _: world.judge.rows.is_live(host.node) and "it stays live")
        host.start()

    assert (outcome := run(Plan(0, ("restore-undeclared",), 2), script=script)).rule is None, outcome.violation


def test_a_card_with_grants_on_another_node_cannot_be_adopted_from():
    async def script(world):
        first, second = world.hosts[:2]
        card = first.cards[0]
        profile = next(iter(card.model.profiles))
        assert await ask(world, "claim", "", {"requests": [{"profile": profile}], "nodes": [first.node]})
        await until(world, "built", lambda _: not card.state.made and "nothing is there")
        await asyncio.sleep(1)
        second.machine.cards[card.report.id] = first.machine.cards.pop(card.report.id)
        await until(world, "reported", lambda _: not world.judge.rows.foreign() and "nothing is foreign")
        adoption = {"node": second.node, "device": card.report.id, "handles": list(card.state.made)}
        assert await ask(world, "adopt", "", adoption) is None
        assert world.reached["refused-not_adoptable"] == 1
        first.machine.cards[card.report.id] = second.machine.cards.pop(card.report.id)

    assert (outcome := run(Plan(0, ("card-moved",), 1), script=script)).rule is None, outcome.violation


def test_a_claim_that_became_ready_after_the_backup_is_not_placed_again():
    async def script(world):
        host = next(host for host in world.hosts if len(set(host.kinds)) > 1)
        requests = [request_for(next(iter(ROOM[kind]))) for kind in dict.fromkeys(host.kinds)]
        host.process.freeze()
        await ask(world, "claim", "", {"name": "vm", "requests": requests, "nodes": [host.node]})
        backup = world.database.back_up()
        host.process.thaw()
        world.judge.told(await ask(world, "get", "vm", reply=Claim))
        assert len(world.judge.hardware.users) == len(requests)

        # One of its partitions is lost and cannot be built again, while the others are in use.
        card = next(iter(world.judge.hardware.users)).card
        card.power_on()
        card.report = replace(card.report, managed=False)
        await until(world, "lost", lambda _: all(c["state"] != "lost" for c in world.judge.rows.claims.values()))
        world.servers[0].stop()
        world.database.restore(backup)
        world.servers[0].start(restored=True)
        await asyncio.sleep(10)
        card.report = replace(card.report, managed=True)

    assert (outcome := run(Plan(0, ("restore-declared",), 1), script=script)).rule is None, outcome.violation


def test_a_node_whose_reports_cannot_be_stored_does_not_count_as_silent():
    async def script(world):
        host = world.hosts[0]
        world.database.refusing.append("")
        host.machine.set_fault(host.cards[0].report.id, "too hot")
        await asyncio.sleep(60)
        # The server's upkeep comes before the agent's next try.
        host.process.freeze()
        world.database.refusing.clear()
        await asyncio.sleep(2)
        host.process.thaw()
        host.machine.set_fault(host.cards[0].report.id, None)

    assert (outcome := run(Plan(0, ("store-unreachable",), 1), script=script)).rule is None, outcome.violation


def test_traits_that_are_taken_away_just_before_a_look_are_put_back():
    async def script(world):
        await asyncio.sleep(1)
        for provider in world.cloud.placement.providers.values():
            if provider["inventories"]:
                provider["traits"] = [OURS]
                provider["generation"] += 1
        # A new device profile has every node looked at, which shows the new generations.
        await ask(world, "add_profiles", "", {"late": [{"resources:PGPU": "1"}]})
        await world.cloud.agree()

    assert (outcome := run(Plan(0, (), 1, cloud="host"), script=script)).rule is None, outcome.violation


def test_a_card_is_offered_again_once_its_grants_on_another_node_have_ended():
    async def script(world):
        rows, judge = world.judge.rows, world.judge
        offer = next(iter(rows.offers.values()))
        home, away = sorted(world.hosts, key=lambda host: host.node != offer["node"])[:2]
        card = away.machine.cards[offer["device_id"]] = home.machine.cards.pop(offer["device_id"])
        await until(world, "reported", lambda _: (away.node, card.report.id) not in judge.rows.devices and "it is not")
        await ask(world, "move", "cloud", {"nodes": ["*"]})
        await ask(world, "move", "native", {"devices": [f"{away.node}/{card.report.id}"]})
        await asyncio.sleep(5)
        claim = await ask(world, "claim", "", {"requests": [{"where": {"model": card.model.name}}]}, Claim)
        assert claim.grants[0].device_id == card.report.id
        home.machine.cards[card.report.id] = away.machine.cards.pop(card.report.id)
        card.power_on()
        # Until both have reported, and the repairs have nothing left to look at.
        await asyncio.sleep(60)
        await release(world, claim.name, claim.id)
        await world.cloud.agree()

    assert (outcome := run(Plan(0, ("card-moved",), 1, cloud="host"), script=script)).rule is None, outcome.violation
