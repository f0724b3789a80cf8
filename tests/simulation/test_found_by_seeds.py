"""What seeds have found, as scripts: a seed's run changes with every change to the code."""

import asyncio

from simulation.ending import until
from simulation.users import ask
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
