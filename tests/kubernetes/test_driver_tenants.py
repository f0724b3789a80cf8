"""Pods in odd states, and objects that Kubernetes stores as a tenant wrote them."""

import asyncio

import pytest
from kubernetes.driving import add_pod, allocate, driving, end, evicted, kubelet, looked_at, prepared, states

from partita.core.pools import KUBERNETES
from partita.kubernetes.api import _decoded
from partita.kubernetes.objects import resource_claim
from support import until

WAITING, RUNNING = {"state": {"waiting": {}}}, {"state": {"running": {}}}
BACKING_OFF = WAITING | {"lastState": {"terminated": {}}}


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ({"containerStatuses": [RUNNING, WAITING]}, []),
        ({"initContainerStatuses": [BACKING_OFF], "containerStatuses": [WAITING]}, []),
        ({"containerStatuses": [WAITING], "ephemeralContainerStatuses": [RUNNING]}, []),
        ({"containerStatuses": [WAITING | {"lastState": {}}]}, ["late"]),
    ],
)
async def test_a_pending_pod_is_evicted_only_if_no_container_has_started(tmp_path, status, expected):
    async with driving(tmp_path, "counters") as (api, site):
        device = api.free(profile="all")[0]
        await prepared(site, allocate(api, "first", device))
        pod = api.put("pods", add_pod(api, "late") | {"status": {"phase": "Pending", **status}})
        assert (await kubelet(site, "prepare", allocate(api, "late", device, pods=[pod]))).status_code == 409
        assert evicted(api) == expected


async def test_the_wait_for_an_unprepare_starts_again_with_each_pod(tmp_path):
    async with driving(tmp_path, "counters") as (api, site):
        device = api.free(profile="all")[0]
        await prepared(site, allocate(api, "a", device))
        claims = site.service.sides[KUBERNETES].claims
        end(api, "a")
        await until(lambda: claims._unused)
        # The kubelet has not let go, so it starts the next pod with no prepare.
        allocate(api, "a", device, pods=[add_pod(api, "a", phase="Running")])
        await until(lambda: not (claims.chores._retries or claims.chores._due or claims.chores._running))
        claims._unused = {key: (prepares, since - 1000) for key, (prepares, since) in claims._unused.items()}
        end(api, "a")
        await looked_at(api, "a", 1)
        await asyncio.sleep(0.2)
        assert await states(site) == ["ready"]


@pytest.mark.parametrize("plural", ["resourceclaims", "pods"])
async def test_one_odd_object_does_not_stop_the_driver(tmp_path, plural):
    async with driving(tmp_path, "counters") as (api, site):
        await site.stop_server()
        if plural == "pods":
            pod = add_pod(api, "odd", "", containers=[{"resources": {"limits": {"a.example/b": "1" * 5000}}}])
            api.put("pods", pod | {"status": {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}})
        else:
            spec = {"devices": {"config": [{"opaque": {"driver": "a.example", "parameters": {"a": "\ud800"}}}]}}
            api.put(plural, {"metadata": {"namespace": "team", "name": "odd"}, "spec": spec})
        api.delete("resourceslices", *api.slices())
        await site.start_server()
        cluster = site.service.sides[KUBERNETES].cluster
        await until(lambda: cluster.is_known or cluster.troubles.causes)
        assert cluster.troubles.causes == {}
        await until(api.slices)


@pytest.mark.parametrize("odd", [b'"\\ud800"', b'"\xff"', b"[" * 4000 + b"]" * 4000], ids=["surrogate", "byte", "deep"])
def test_opaque_parameters_hide_nothing_else(odd):
    config = b'"config": [{"opaque": {"parameters": {"a": %b}}}]' % odd
    metadata = b'"metadata": {"namespace": "team", "name": "a", "uid": "u"}'
    found = _decoded(b'{"spec": {"devices": {%b, "requests": [{"name": "]\\"["}]}}, %b}' % (config, metadata))
    assert resource_claim(found).spec == {"devices": {"requests": [{"name": ']"['}]}}
    assert _decoded(b"<html>" + odd) is None
