import asyncio

import pytest
from kubernetes.apiserver import ApiServer, status
from kubernetes.driving import (
    add_pod,
    allocate,
    answers,
    driving,
    end,
    evicted,
    fleet,
    kubelet,
    looked_at,
    move,
    prepared,
    repairs,
    states,
    states_become,
)
from msgspec.structs import replace

from support import until


def pick(api, profile, start, node="n"):
    devices = (one for spec in api.slices(node).values() for one in spec["devices"])
    wanted = {"profile": {"string": profile}, "start": {"int": start}}
    return next(one["name"] for one in devices if wanted.items() <= one["attributes"].items())


def hold_builds(site):
    """Until the event is set."""
    go = asyncio.Event()
    site.machines["n"]._take_time = go.wait
    return go


def fail_next_build(site):
    site.machines["n"].fail("finish", next(iter(site.machines["n"].cards)))


async def test_a_pods_life_writes_no_slice_and_repeats_and_restarts_change_nothing(tmp_path):
    async with driving(tmp_path, "counters") as (api, site):
        devices = pick(api, "one", 3), pick(api, "two", 0)
        claim = allocate(api, "a", *devices)
        results = claim["status"]["allocation"]["devices"]["results"]
        results.insert(1, {"driver": "other.example", "pool": "elsewhere", "device": "nic", "request": "x"})
        go = hold_builds(site)
        assert (await kubelet(site, "prepare", claim, wait=0.01)).json()["state"] == "reserved"
        await site.stop_server()
        await site.start_server()
        go.set()
        first = await prepared(site, claim)
        assert first == await prepared(site, claim)
        assert (first["claim"]["project"], first["claim"]["name"]) == ("team", claim["metadata"]["uid"])
        got = [
            (one["name"], one["requests"], one["grant"]["profile"], one["grant"]["start"]) for one in first["devices"]
        ]
        assert got == [(devices[0], ["r"], "one", 3), (devices[1], ["r"], "two", 0)]
        assert (await site.get("/v1/nodes/n/published"))["devices"].keys() == site.machines["n"].cards.keys()

        assert (await kubelet(site, "unprepare", claim)).status_code == 204
        await looked_at(api, "a")
        assert await states(site) == ["ready"]
        end(api, "a")
        await states_become(site)
        assert (await kubelet(site, "unprepare", claim)).status_code == 204
        assert (site.made("n"), len(api.writes)) == ([], 1)
        story = [one["what"] for one in await site.history(project="team")]
        assert story == ["reserved", "prepared", "ready", "unprepared", "releasing", "gone"]


async def test_a_node_prepares_and_unprepares_only_its_own(tmp_path):
    async with driving(tmp_path, "counters", text=fleet(nodes=("n", "m"))) as (api, site):
        claim = allocate(api, "a", pick(api, "all", 0))
        assert (await kubelet(site, "prepare", claim, "m")).status_code == 403
        for change in ({"uid": "another"}, {"name": "b"}):
            assert (await kubelet(site, "prepare", {"metadata": claim["metadata"] | change})).status_code == 404
        assert (await kubelet(site, "prepare", {"metadata": claim["metadata"] | {"name": "../x"}})).status_code == 400
        assert (await states(site), evicted(api)) == ([], [])
        await prepared(site, claim)
        await kubelet(site, "unprepare", claim, "m")
        assert "unprepared" not in [one["what"] for one in await site.history(project="team")]


async def test_a_refusal_evicts_only_the_pods_that_wait_for_that_claim_on_that_node(tmp_path):
    async with driving(tmp_path, "counters") as (api, site):
        await prepared(site, allocate(api, "first", pick(api, "two", 0)))
        pods = [add_pod(api, "here"), add_pod(api, "elsewhere", "m"), add_pod(api, "replaced")]
        late = allocate(api, "late", pick(api, "one", 1), pods=pods)
        add_pod(api, "replaced")
        reply = await kubelet(site, "prepare", late)
        assert (reply.status_code, reply.json()["code"]) == (409, "no_capacity")
        assert (evicted(api), await states(site)) == (["here"], ["ready"])
        assert "evicted the pod here" in (await site.history(project="team"))[-1]["why"]

        pods = [add_pod(api, "started", phase="Running"), add_pod(api, "second")]
        assert (await kubelet(site, "prepare", allocate(api, "shared", pick(api, "one", 0), pods=pods))).is_client_error
        reply = await kubelet(site, "prepare", allocate(api, "watcher", pick(api, "one", 3), adminAccess=True))
        assert (reply.status_code, "adminAccess" in reply.text) == (403, True)
        assert evicted(api) == ["here"]


async def test_a_raw_region_follows_the_projects_right(tmp_path):
    async with driving(tmp_path, "counters", text=fleet("fpga")) as (api, site):
        raw = api.free(function="", start=0)[0]
        assert (await kubelet(site, "prepare", allocate(api, "a", raw))).status_code == 403
        assert evicted(api) == ["a"]
        await prepared(site, allocate(api, "function", api.free(function="crypto", start=1)[0]))
        assert (await site.http.post("/v1/projects", json={"name": "team", "raw": True})).is_success
        await prepared(site, allocate(api, "a", raw))


@pytest.mark.parametrize("waits", [True, False])
async def test_a_failed_build_evicts_and_is_not_placed_again(tmp_path, waits):
    async with driving(tmp_path, "counters", text=fleet(count=2)) as (api, site):
        fail_next_build(site)
        claim = allocate(api, "a", api.free(profile="all", card="gpu-0")[0])
        reply = await kubelet(site, "prepare", claim, wait=30 * waits)
        assert "simulated failure" in reply.text if waits else reply.is_success
        await until(lambda: evicted(api))
        await states_become(site)
        assert "placed-again" not in [one["what"] for one in await site.history(project="team")]
        assert site.made("n") == []


async def test_the_condition_comes_once_it_is_built_and_leaves_other_drivers_entries(tmp_path):
    async with driving(tmp_path, "counters", "binding") as (api, site):
        go = hold_builds(site)
        claim = allocate(api, "a", pick(api, "one", 0), binding=True)
        await states_become(site, "reserved")
        theirs = {"driver": "other.example", "pool": "p", "device": "d", "conditions": [], "ofTheFuture": 1}

        async def get_in_first(_, method, path):
            if method == "PUT" and path.endswith("/status"):
                assert all(made.complete for made in site.made("n"))
                api.intercept = None
                api.put("resourceclaims", claim | {"status": claim["status"] | {"devices": [theirs]}})

        api.intercept = get_in_first
        go.set()
        assert list(await until(lambda: answers(api, "a"))) == ["granted"]
        assert theirs in api.get("resourceclaims", "a", "team")["status"]["devices"]
        # It was never prepared, so nothing is waited for.
        end(api, "a")
        await states_become(site)


@pytest.mark.parametrize("cause", ["moving", "simulated failure"])
async def test_a_veto_comes_after_the_slice_has_stopped_offering_the_device(tmp_path, cause):
    async with driving(tmp_path, "counters", "binding") as (api, site):
        device, offered = pick(api, "one", 0), []
        await prepared(site, allocate(api, "stays", pick(api, "two", 2)))

        async def look(_, method, path):
            if path.endswith("/status"):
                offered.extend(one["name"] for spec in api.slices().values() for one in spec["devices"])

        api.intercept = look
        if cause == "moving":
            await move(site, "native")
        else:
            fail_next_build(site)
        allocate(api, "a", device, binding=True)
        assert cause in (await until(lambda: answers(api, "a")))["refused"]
        assert offered
        assert device not in offered
        await states_become(site, "ready")
        assert evicted(api) == []


@pytest.mark.parametrize("binding", [True, False])
async def test_a_place_that_is_being_given_up_is_waited_for_even_if_no_event_said_so(tmp_path, binding):
    async with driving(tmp_path, "counters") as (api, site):
        old, device = allocate(api, "old", pick(api, "two", 0)), pick(api, "one", 1)
        await prepared(site, old)
        # By force: its containers may still run.
        api.deaf = {"one"}
        end(api, "old")
        await asyncio.sleep(0)
        api.deaf = set()
        new = allocate(api, "new", device, binding=binding)
        if binding:
            await looked_at(api, "old")
        else:
            reply = await kubelet(site, "prepare", new)
            assert (reply.status_code, "let go of team/old" in reply.text) == (503, True)
        go = hold_builds(site)
        await kubelet(site, "unprepare", old)
        await states_become(site, "releasing")
        assert (await kubelet(site, "prepare", new)).status_code == 503
        go.set()
        if binding:
            assert list(await until(lambda: answers(api, "new"))) == ["granted"]
        await prepared(site, new)
        assert evicted(api) == []


async def test_the_same_uid_is_allocated_again_while_its_first_node_is_away(tmp_path):
    async with driving(tmp_path, "counters", text=fleet(nodes=("n", "m"))) as (api, site):
        claim = allocate(api, "a", pick(api, "all", 0))
        first = await prepared(site, claim)
        await site.stop_agent("n")
        api.delete("pods", "a", "team")
        second = await prepared(site, allocate(api, "a", pick(api, "one", 0, "m"), node="m"), "m")
        assert second["claim"]["name"] == first["claim"]["name"] + ".2"
        # Nobody else is sent to what the first pod may still use.
        await until(lambda: not api.free("n"))
        await kubelet(site, "unprepare", claim)
        await states_become(site, "releasing", "ready")
        await site.start_agent("n")
        await states_become(site, "ready")
        assert await prepared(site, claim, "m") == second


async def test_what_the_kubelet_may_have_handed_on_to_the_next_pod_stays_until_that_ends(tmp_path):
    async with driving(tmp_path, "counters", unprepare_seconds=0.01) as (api, site):
        await prepared(site, allocate(api, "a", pick(api, "one", 0)))
        initialising = {"phase": "Pending", "initContainerStatuses": [{"state": {"running": {}}}]}
        allocate(api, "a", pick(api, "one", 1), pods=[api.put("pods", add_pod(api, "a") | {"status": initialising})])
        await looked_at(api, "a", 1)
        await asyncio.sleep(0.2)
        assert await states(site) == ["ready"]
        end(api, "a")
        await states_become(site)


@pytest.mark.parametrize("how", ["the claim is deleted", "the pod is replaced", "the pod has ended"])
async def test_a_claim_is_freed_with_no_event_and_no_unprepare(tmp_path, how):
    async with driving(tmp_path, "counters", repair_seconds=0.05, unprepare_seconds=0.05) as (api, site):
        await prepared(site, allocate(api, "a", pick(api, "one", 0)))
        await prepared(site, allocate(api, "stays", pick(api, "one", 1)))
        api.deaf = {"one"}
        if how == "the claim is deleted":
            api.delete("resourceclaims", "a", "team")
        elif how == "the pod is replaced":
            add_pod(api, "a")
        else:
            api.put("pods", api.get("pods", "a", "team") | {"status": {"phase": "Succeeded"}})
        await states_become(site, "ready")
        assert [made.present.start for made in site.made("n")] == [1]


async def test_nothing_is_released_while_its_node_is_down_or_the_answer_is_not_kubernetes_own(tmp_path):
    async with driving(tmp_path, "counters", unprepare_seconds=0.01) as (api, site):
        await prepared(site, allocate(api, "a", pick(api, "one", 0)))
        node = api.get("nodes", "n")
        api.put("nodes", node | {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
        end(api, "a")
        await looked_at(api, "a", 3)
        assert await states(site) == ["ready"]
        api.put("nodes", node)
        await states_become(site)

        for answer in (status(403, "no", "b"), status(404, "no such resource"), (404, "a proxy's page")):

            async def refuse(_, method, path, answer=answer):
                return answer if path.endswith("/resourceclaims/b") else None

            claim = allocate(api, "b", pick(api, "one", 0))
            await prepared(site, claim)
            api.intercept = refuse
            await kubelet(site, "unprepare", claim)
            await looked_at(api, "b")
            assert await states(site) == ["ready"]
            assert f"answered {answer[0]}" in (await site.get("/v1/kubernetes"))["troubles"][0]
            api.intercept = None


async def test_a_mirror_that_is_behind_the_ledger_releases_nothing(tmp_path):
    async with driving(tmp_path, "counters", unprepare_seconds=0.01) as (api, site):
        api.deaf = {"one"}
        claim = allocate(api, "a", pick(api, "one", 0))
        await prepared(site, claim)
        await kubelet(site, "unprepare", claim)
        await looked_at(api, "a", 3)
        assert await states(site) == ["ready"]


async def test_a_prepare_voids_a_release_that_was_decided_before_it(tmp_path):
    async with driving(tmp_path, "counters") as (api, site):
        device = pick(api, "one", 0)
        claim = allocate(api, "a", device)
        first = await prepared(site, claim)
        await kubelet(site, "unprepare", claim)
        second = []

        async def next_pod_comes(_, method, path):
            # The last thing that is read before a release.
            if path.endswith("/kube-system"):
                api.intercept = None
                second.append(await prepared(site, allocate(api, "a", device)))
                await kubelet(site, "unprepare", claim)

        api.intercept = next_pod_comes
        end(api, "a")
        assert await until(lambda: second) == [first]
        await looked_at(api, "a")
        assert await prepared(site, claim) == first


async def test_another_cluster_releases_nothing_until_the_first_is_forgotten(tmp_path):
    options = {"repair_seconds": 0.05, "unprepare_seconds": 0.01}
    async with driving(tmp_path, "counters", **options) as (api, site), ApiServer(tmp_path, "counters") as other:
        await prepared(site, allocate(api, "a", pick(api, "all", 0)))
        first = api.get("namespaces", "kube-system")["metadata"]["uid"]
        assert (await site.http.delete(f"/v1/clusters/{first}")).status_code == 409
        await site.stop_server()
        other.put("nodes", {"metadata": {"name": "n"}})
        site.settings = replace(
            site.settings, kubernetes=replace(site.settings.kubernetes, kubeconfig=other.kubeconfig())
        )
        await site.start_server()
        await looked_at(other, "a")
        await repairs(other)
        assert ((await site.get("/v1/kubernetes"))["claims"], other.free()) == ({first: 1}, [])
        assert (await site.http.delete(f"/v1/clusters/{first}")).json() == {"claims": 1}
        await states_become(site)
        await until(other.free)
