"""A report that confirms one grant must also take back any other that the ledger has at the same address."""

import asyncio

from support import Site, until

CLOCK = "{models: [{name: c, kind: clock, profiles: {vf: {max: 4}}}], nodes: [{name: n, devices: [{model: c}]}]}"


class Unheard:
    """A link on which the agent learns what is wanted, and no word of its grants arrives."""

    def __init__(self, link):
        self.join, self.poll, self._link = link.join, link.poll, link

    async def report(self, node, message):
        return await (asyncio.Event().wait() if message.grants else self._link.report(node, message))


async def test_two_claims_are_never_ready_at_one_address_after_a_reset_and_a_crash(tmp_path):
    async with Site(tmp_path, CLOCK) as site:
        machine = site.machines["n"]
        old = await site.claim("vf")
        await site.stop_agent("n")
        new, slow = [(await site.ask("vf", wait=0)).json() for _ in range(2)]
        machine.cards["n:clock-0"].power_on()
        machine.fail("build", "n:clock-0")
        agent, link = site.agent("n", through=Unheard, retry_seconds=1000)
        site.agents["n"] = asyncio.create_task(agent.run()), link
        await until(lambda: sum(made.complete for made in site.made("n")) == 2)
        await site.stop_agent("n")

        verify = machine.verify

        async def verify_but_for_one(order, handle):
            return await (asyncio.Event().wait() if order.claim.id == slow["id"] else verify(order, handle))

        machine.verify = verify_but_for_one
        await site.start_agent("n")
        assert (await site.once(new, state="ready"))["grants"][0]["attach"] == old["grants"][0]["attach"]
        assert (await site.once(old))["state"] == "reserved"
