"""Pods come and go while the API server fails, watches break and the server restarts."""

import asyncio
import os
import random
from contextlib import AsyncExitStack, suppress

import httpx
import pytest
from kubernetes.apiserver import status
from kubernetes.driving import allocate, answers, driving, end, fleet, kubelet, repairs, replica, states_become

import stores
from support import until

PODS = 9


@pytest.mark.parametrize("seed", range(1 + int(os.environ.get("PARTITA_SEEDS", "0")) // 20))
async def test_nothing_in_use_is_released_and_all_is_free_in_the_end(tmp_path, seed):
    chance, binding = random.Random(seed), seed % 2 == 0
    settings = {"repair_seconds": 0.3, "unprepare_seconds": 0.05}
    (tmp_path / "other").mkdir()
    async with AsyncExitStack() as stack:
        gates = ("counters", "binding") if binding else ("counters",)
        api, site = await stack.enter_async_context(driving(tmp_path, *gates, text=fleet(count=2), **settings))
        sites, before, ran = [site], api.slices(), []
        if stores.CLUSTER:
            other = replica(tmp_path / "other", api, "two", db=site.database, **settings)
            sites.append(await stack.enter_async_context(other))
        everything = api.free()

        async def fail(*_):
            if (draw := chance.random()) < 0.01:
                api.compact()
            await asyncio.sleep(chance.random() ** 8 / 20)
            return status(500) if draw > 0.95 else None

        async def start(claim):
            while True:
                with suppress(httpx.TransportError):
                    reply = await kubelet(chance.choice(sites), "prepare", claim, wait=0.1)
                    assert reply.status_code in (200, 409, 503), reply.text
                    if reply.status_code == 409 or reply.json().get("state") == "ready":
                        return reply.json().get("devices")
                await asyncio.sleep(0.02)

        async def live(name):
            # One in four is from a scheduler that is behind.
            free = everything if chance.random() < 0.25 else await until(api.free)
            claim = allocate(api, name, chance.choice(free), binding=binding)
            is_bound = not binding or "granted" in await until(lambda: answers(api, name))
            if is_bound and (devices := await start(claim)):
                ran.append(name)
                for _ in range(5):
                    assert devices[0]["grant"]["attach"] in [made.attach for made in site.made("n")]
                    await asyncio.sleep(chance.random() / 25)
            if chance.random() < 0.7:
                with suppress(httpx.TransportError):
                    await kubelet(chance.choice(sites), "unprepare", claim)
            end(api, name)

        async def worker(name):
            for _ in range(PODS // 3):
                await live(name)

        api.intercept = fail
        async with asyncio.TaskGroup() as tasks:
            for name in "abc":
                tasks.create_task(worker(name))
            await until(lambda: ran)
            await site.stop_server()
            await site.start_server()
        api.intercept = None
        await states_become(site)
        await until(
            lambda: [one["devices"] for one in api.slices().values()] == [one["devices"] for one in before.values()]
        )
        await until(lambda: api.free() == everything)
        await repairs(api, times=1)
        written = len(api.writes)
        await repairs(api, times=1)
        assert (site.made("n"), api.writes[written:]) == ([], [])
