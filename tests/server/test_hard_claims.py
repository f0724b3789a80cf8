"""A claim that needs a long search gets the same answer, and holds up nobody."""

import asyncio
import os
from pathlib import Path

import pytest

from partita.core import granting
from partita.core.requests import ClaimSpec, Request
from partita.server import searches
from support import Site, gpu, until

HARD = {"profile": "1g.5gb", "count": 20}


@pytest.fixture
def brief(monkeypatch):
    """Enough for one request, and not for HARD."""
    monkeypatch.setattr(granting, "BRIEF_STEPS", 20)


@pytest.fixture
def paused(monkeypatch, tmp_path):
    """Each search in a child leaves its process id, and waits for `go`."""
    os.mkfifo(gate := tmp_path / "gate")

    class Paused:
        @staticmethod
        async def child():
            return int((await until(lambda: list(tmp_path.glob("child-*"))))[0].name[6:])

        @staticmethod
        async def go():
            next(tmp_path.glob("child-*")).unlink()
            await asyncio.to_thread(gate.write_text, "")

    def decide(fleet, spec):
        (tmp_path / f"child-{os.getpid()}").touch()
        gate.read_text()
        return granting.decide(fleet, spec)

    monkeypatch.setattr(searches, "decide", decide)
    return Paused


async def eight_gpus(site):
    await site.report("n", *(gpu(i, attributes={"rack": i}) for i in range(8)))
    # What fits in each state is worked out once.
    granting.decide(site.ledger.peek(), ClaimSpec((Request(**HARD),)))


async def test_other_claims_are_granted_during_a_long_search_and_it_avoids_them(tmp_path, brief, paused):
    async with Site(tmp_path) as site:
        await eight_gpus(site)
        hard = asyncio.create_task(site.claim(HARD, wait=0))
        await paused.child()
        # It takes the very place that the search will find.
        easy = await site.claim("1g.5gb", wait=0)
        await paused.go()
        await paused.child()
        await paused.go()
        places = [(grant["device"], grant["start"]) for claim in (easy, await hard) for grant in claim["grants"]]
        assert len(set(places)) == 21


async def test_a_search_holds_none_of_the_servers_files_and_its_death_is_a_503(tmp_path, brief, paused):
    async with Site(tmp_path) as site:
        await eight_gpus(site)
        hard = asyncio.create_task(site.ask(HARD, wait=0))
        child = await paused.child()
        assert not any("socket" in link or "ledger" in link for link in open_files(child))
        os.kill(child, 9)
        assert ((await hard).status_code, (await hard).headers["retry-after"]) == (503, "1")
        assert (await site.get("/v1/claims"))["items"] == []


def open_files(pid):
    return [str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir()]


async def test_too_many_long_searches_are_turned_away(tmp_path, brief, paused, monkeypatch):
    monkeypatch.setattr(searches, "MOST_WAITING", 1)
    async with Site(tmp_path) as site:
        await eight_gpus(site)
        hard = asyncio.create_task(site.claim(HARD, wait=0))
        await paused.child()
        assert (await site.ask(HARD, wait=0)).json()["code"] == "overloaded"
        await paused.go()
        assert len((await hard)["grants"]) == 20


async def test_answers_are_those_of_a_search_in_the_batch(tmp_path, monkeypatch):
    bodies = [
        {"requests": [HARD]},
        {"requests": [{**HARD, "count": 57}]},
        {"requests": [{"profile": "whole", "where": {"rack": 9}}]},
        {"requests": [HARD], "same": ["rack"]},
    ]
    async with Site(tmp_path) as site:
        await eight_gpus(site)
        monkeypatch.setattr(granting, "BRIEF_STEPS", 0)
        aside = [(await site.http.post("/v1/explain", json=body)).json() for body in bodies]
        monkeypatch.undo()
        assert aside == [(await site.http.post("/v1/explain", json=body)).json() for body in bodies]
        assert [one["fits"] for one in aside] == [True, False, False, False]


async def test_a_large_index_is_built_in_the_server_a_little_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(granting, "BRIEF_STEPS", 100)
    monkeypatch.delattr(searches, "_in_a_child")
    async with Site(tmp_path) as site:
        await site.report("n", *(gpu(i, attributes={"rack": i}) for i in range(300)))
        claim = await site.claim({"profile": "whole", "where": {"rack": 299}}, wait=0)
        assert claim["grants"][0]["device"] == "gpu-299"
