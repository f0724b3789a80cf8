from partita.formats.builtin import builtin_models
from support import Site, gpu

CARD = {"name": "card", "kind": "fpga", "slots": 2, "profiles": {"half": {"starts": [0, 1], "region": "half"}}}


async def test_history_names_each_field_that_changed_and_only_that_device(tmp_path):
    async with Site(tmp_path) as site:
        await site.report("n", gpu(0, attributes={"numa": 0, "ecc": 1}), gpu(1), gpu(2))
        known = len(await site.history(node="n"))
        await site.report("n", gpu(0, attributes={"ecc": True, "rack": "r1"}, health="failed"), gpu(1), gpu(3))
        assert [(e["what"], e["device"], e["why"]) for e in (await site.history(node="n"))[known:]] == [
            ("device-removed", "gpu-2", "the report leaves it out"),
            ("device-changed", "gpu-0", "ecc: 1 -> true; numa: 0 -> none; rack: none -> r1; health: ok -> failed"),
            ("device-added", "gpu-3", "nvidia-a100-40gb with the id GPU-3"),
        ]


async def test_an_unchanged_report_takes_no_lock(tmp_path, monkeypatch):
    async with Site(tmp_path) as site:
        await site.report("n", gpu(0, attributes={"a": 1, "b": 2}))
        begun, begin = [], site.store.begin
        monkeypatch.setattr(site.store, "begin", lambda *arguments: begun.append(1) or begin(*arguments))
        digest = builtin_models()["nvidia-a100-40gb"].digest
        await site.report("n", gpu(0, attributes={"b": 2, "a": 1}, model=digest, health="ok", pool="native"))
        assert begun == []
        await site.report("n", gpu(0))
        assert len(begun) == 1


async def test_a_claim_follows_its_card_through_renumbering(tmp_path):
    async with Site(tmp_path) as site:
        await site.report("n", gpu(0), gpu(1))
        claim = await site.claim("whole", wait=0)
        await site.report("n", gpu(0, name="gpu-1"), gpu(1, name="gpu-0"))
        (grant,) = (await site.once(claim, state="reserved"))["grants"]
        assert (grant["device_id"], grant["device"]) == ("GPU-0", "gpu-1")


async def test_a_device_whose_grants_do_not_fit_its_new_model_takes_no_claims(tmp_path):
    async with Site(tmp_path) as site:
        await site.report("n", gpu(0))
        claim = await site.claim("1g.5gb", wait=0)
        await site.report("n", gpu(0, model="nvidia-h100-80gb"))
        assert (await site.once(claim), await site.free()) == (claim, {})
        assert "do not fit its model" in await site.refusal("1g.10gb")


async def test_a_silent_node_takes_no_claims_loses_none_and_writes_no_history(tmp_path):
    async with Site(tmp_path, silent_after_seconds=0.5) as site:
        await site.report("n", gpu(0))
        claim = await site.claim("4g.20gb", wait=0)
        status = await site.get("/v1/status")
        await site.free_becomes("3g.20gb", 0)
        assert "silent" in await site.refusal("3g.20gb")
        assert await site.once(claim) == claim | {"cause": "it waits for the agent of n, which is silent"}
        await site.report("n", gpu(0))
        assert ((await site.free())["3g.20gb"], await site.once(claim), await site.get("/v1/status")) == (
            1,
            claim,
            status,
        )


async def test_polls_keep_a_node_live_without_a_write(tmp_path):
    async with Site(tmp_path, "nodes: [{name: n, devices: [{model: nvidia-a30}]}]", silent_after_seconds=1) as site:
        await site.report("unheard", gpu(0))
        status = await site.get("/v1/status")
        await site.free_becomes("1g.5gb", 0)
        assert ((await site.free())["1g.6gb"], await site.get("/v1/status")) == (4, status)


async def test_models_are_stored_once_and_named_by_content(tmp_path):
    async with Site(tmp_path) as site:
        respelt = CARD | {"profiles": {"half": {"region": "half", "starts": [1, 0], "layout": "default", "size": 1}}}
        bodies = (CARD, respelt, CARD | {"attributes": {"firmware": "2.0.1"}})
        replies = [await site.http.post("/v1/models", json=body) for body in bodies]
        assert [reply.status_code for reply in replies] == [201, 200, 201]
        old, same, new = (reply.json()["digest"] for reply in replies)
        assert old == same != new
        await site.report("n", gpu(0, model="card"), gpu(1, model=old))
        assert [device["model_digest"] for device in (await site.get("/v1/devices"))["items"]] == [new, old]


async def test_a_bitstream_takes_effect_at_once_and_cannot_change_under_a_claim(tmp_path):
    async with Site(tmp_path) as site:
        await site.http.post("/v1/models", json=CARD)
        await site.report("n", gpu(0, model="card"))
        for units in (1, 3):
            body = {"name": "b", "region": "half", "functions": {"f": units}}
            assert (await site.http.post("/v1/bitstreams", json=body)).status_code == 200
            assert (await site.free())["f"] == 2 * units
        await site.claim({"function": "f"}, wait=0)
        reply = await site.http.post("/v1/bitstreams", json=body | {"functions": {"f": 1}})
        assert (reply.status_code, reply.json()["code"], (await site.free())["f"]) == (409, "in_use", 5)
