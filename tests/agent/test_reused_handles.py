"""A function's address is its handle, and the hardware gives it out again as soon as it is free."""

from support import Site, until

CLOCK = "{models: [{name: c, kind: clock, profiles: {vf: {max: 4}}}], nodes: [{name: n, devices: [{model: c}]}]}"


async def test_after_a_reset_each_claim_has_a_function_of_its_own_again(tmp_path):
    async with Site(tmp_path, CLOCK) as site:
        claims = [await site.claim("vf") for _ in range(4)]
        await site.release(claims.pop(0))
        await site.stop_agent("n")
        site.machines["n"].cards["n:clock-0"].power_on()
        await site.start_agent("n")

        async def agree():
            attached = [repr((await site.once(claim))["grants"][0]["attach"]) for claim in claims]
            return sorted(attached) == sorted(repr(made.attach) for made in site.made("n"))

        await until(agree)


async def test_a_late_release_spares_the_next_bearer_of_its_handle(tmp_path):
    async with Site(tmp_path, CLOCK) as site:
        await site.restart_agent("n", retry_seconds=0.5)
        first = await site.claim("vf")
        handle = site.made("n")[0].present.handle
        site.machines["n"].set_busy("n:clock-0", handle, True)
        await site.release(first, wait=0)
        await site.once(first, cause=f"vf on n/clock-0: in use: a process has {handle} open")
        site.machines["n"].cards["n:clock-0"].power_on()
        second = await site.claim("vf")
        (made,) = site.made("n")
        assert await site.release(first) in (204, 404)
        # The very same one: a function that was removed and built again would be equal to it.
        assert [other is made for other in site.made("n")] == [True]
        assert await site.once(second) == second
