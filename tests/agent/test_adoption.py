import pytest

from partita.api.agents import Order
from support import Site

ONE = "nodes: [{name: n, devices: [{model: nvidia-a100-40gb}]}]"


def by_hand(site, profile, start, *, complete=True):
    card = site.machines["n"].cards["n:gpu-0"]
    made = card.begin(Order("by-hand", "n:gpu-0", card.model.partition(profile, start), "host"))
    made.complete = complete
    return made


async def adopt(site, *made, status=201, wait=30, **fields):
    handles = [one if isinstance(one, str) else one.present.handle for one in made]
    body = {"node": "n", "device": "gpu-0", "handles": handles} | fields
    reply = await site.http.post("/v1/adopt", json=body, params={"wait": wait})
    assert reply.status_code == status, reply.text
    return reply.json()


async def holdings(site):
    device = (await site.get("/v1/devices"))["items"][0]
    assert device["closed"] is None
    return sorted((one["start"], one["state"]) for one in device["holdings"])


async def test_a_busy_partition_becomes_a_claim_untouched_and_goes_with_its_release(tmp_path):
    async with Site(tmp_path, ONE) as site:
        made, other = by_hand(site, "3g.20gb", 4), by_hand(site, "1g.5gb", 0)
        made.busy = True
        await site.restart_agent("n")
        before = await site.free()
        claim = await adopt(site, made, name="legacy")
        assert (claim["state"], claim["grants"][0]["attach"]) == ("ready", made.attach)
        assert (await holdings(site), await site.free()) == ([(0, "foreign"), (4, "ready")], before)
        assert (await adopt(site, made, name="legacy", status=200))["id"] == claim["id"]
        assert (await adopt(site, other, name="legacy", status=409))["code"] == "name_taken"
        assert "no foreign partition" in (await adopt(site, made, status=404))["message"]
        await site.restart_agent("n")
        assert site.made("n") == [made, other]

        made.busy = False
        assert (await site.release(claim), site.made("n")) == (204, [other])
        assert [event["what"] for event in await site.history(claim="legacy")][:2] == ["adopted", "ready"]


async def test_until_the_agent_hears_of_it_the_partition_is_counted_once_and_has_one_owner(tmp_path):
    async with Site(tmp_path, ONE) as site:
        made = [by_hand(site, "1g.5gb", start) for start in (0, 1)]
        await site.restart_agent("n")
        await site.stop_agent("n")
        claim = await adopt(site, *made, wait=0)
        assert (await holdings(site), (await site.free())["1g.5gb"]) == ([(0, "reserved"), (1, "reserved")], 5)
        await adopt(site, made[0], status=404)
        await site.start_agent("n")
        await site.once(claim, state="ready")
        assert site.made("n") == made


async def test_an_adopted_claim_comes_back_after_a_reboot(tmp_path):
    async with Site(tmp_path, ONE) as site:
        made = by_hand(site, "2g.10gb", 2)
        await site.restart_agent("n")
        claim = await adopt(site, made)
        await site.stop_agent("n")
        site.machines["n"].reboot()
        await site.start_agent("n")
        again = (await site.once(claim, state="ready"))["grants"][0]
        assert (again["start"], [again["attach"]]) == (2, [one.attach for one in site.made("n")])


async def test_one_that_does_not_work_is_not_mended_but_can_be_released(tmp_path):
    async with Site(tmp_path, ONE) as site:
        made = by_hand(site, "2g.10gb", 2, complete=False)
        await site.restart_agent("n")
        claim = await adopt(site, made)
        assert (claim["state"], site.made("n")) == ("lost", [made])
        assert "unusable as it was made" in claim["cause"]
        assert (await site.release(claim), site.made("n")) == (204, [])


async def test_what_a_restored_ledger_has_forgotten_can_be_adopted(tmp_path):
    async with Site(tmp_path, ONE) as site:
        await site.back_up()
        forgotten = await site.claim("3g.20gb")
        made = site.made("n")
        await site.restore()
        await site.free_becomes("3g.20gb", 1)
        claim = await adopt(site, *made)
        assert (claim["grants"][0]["attach"], site.made("n")) == (forgotten["grants"][0]["attach"], made)
        assert (await site.release(claim), site.made("n"), await holdings(site)) == (204, [], [])


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"for": "vm"}, 400, "is set up for a host"),
        ({"device": "gpu0"}, 404, "Did you mean 'gpu-0'"),
        ({"node": "m"}, 404, "no node 'm'"),
        ({"handles": []}, 400, "handles"),
    ],
)
async def test_a_wrong_adoption_is_explained_and_claims_nothing(tmp_path, fields, status, words):
    async with Site(tmp_path, ONE) as site:
        made = by_hand(site, "2g.10gb", 2)
        await site.restart_agent("n")
        assert words in (await adopt(site, made, status=status, **fields))["message"]
        assert await holdings(site) == [(2, "foreign")]
