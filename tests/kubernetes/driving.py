"""A server that drives the small API server, and the parts that the scheduler and the kubelet play."""

import asyncio
from contextlib import asynccontextmanager

from kubernetes.apiserver import ApiServer

from partita.server.settings import KubernetesSettings
from support import Site, until

MODELS = """
models:
  - name: card
    kind: gpu
    slots: 4
    profiles:
      one: {size: 1, starts: 0-3}
      two: {size: 2, starts: [0, 2]}
      all: {size: 4, starts: [0]}
  - {name: fpga, kind: fpga, slots: 2, profiles: {small: {size: 1, starts: 0-1, region: small}}}
bitstreams: [{name: security, region: small, functions: {crypto: 2}}]
"""


def fleet(model="card", count=1, nodes=("n",)):
    listed = ", ".join(f"{{name: {name}, devices: [{{model: {model}, count: {count}}}]}}" for name in nodes)
    return f"{MODELS}nodes: [{listed}]"


def replica(folder, api, token="one", text="nodes: []", db=None, **settings):
    settings.setdefault("recut_seconds", 0)
    return Site(folder, text, db=db, kubernetes=KubernetesSettings(api.kubeconfig(token), **settings))


@asynccontextmanager
async def driving(folder, *gates, text=None, hosts=None, minor="34", **settings):
    async with (
        ApiServer(folder, *gates, minor=minor) as api,
        replica(folder, api, "one", text or fleet(), **settings) as site,
    ):
        for name in site.machines if hosts is None else hosts:
            api.put("nodes", {"metadata": {"name": name}})
        assert (await site.http.post("/v1/pools", json={"name": "k", "consumer": "kubernetes"})).is_success
        await move(site, "k")
        if hosts is None:
            await until(lambda: all(map(api.slices, site.machines)))
        yield api, site


async def move(site, pool):
    reply = await site.http.post(f"/v1/pools/{pool}/move", json={"nodes": ["*"]})
    assert reply.is_success, reply.text
    return reply.json()


async def repairs(api, token="one", times=2):
    """Waits until the server has listed everything again, and has had time to act on it."""
    for _ in range(times):
        seen = len(api.requests)
        await until(lambda seen=seen: (token, "GET", "/version") in api.requests[seen:])
        await asyncio.sleep(0.03)


async def looked_at(api, name, times=2):
    """Waits until the server has asked for a ResourceClaim that often."""
    seen = len(api.requests)
    await until(lambda: sum(path.endswith(f"/resourceclaims/{name}") for *_, path in api.requests[seen:]) >= times)


def add_pod(api, name, node="n", phase="Pending", **spec):
    metadata = {"namespace": "team", "name": name}
    return api.put("pods", {"metadata": metadata, "spec": {"nodeName": node, **spec}, "status": {"phase": phase}})


def allocate(api, name, *devices, node="n", pods=None, binding=False, **more):
    """A ResourceClaim that is there already keeps its UID. Without `pods`, it gets one of its name."""
    if binding:
        more |= {"bindingConditions": ["partita.dev/granted"], "bindingFailureConditions": ["partita.dev/refused"]}
    pods = [add_pod(api, name, "" if binding else node)] if pods is None else pods
    results = [{"driver": "partita.dev", "pool": node, "device": one, "request": "r/sub", **more} for one in devices]
    users = [{"resource": "pods", "name": one["metadata"]["name"], "uid": one["metadata"]["uid"]} for one in pods]
    old = api.get("resourceclaims", name, "team") or {"metadata": {"namespace": "team", "name": name}, "spec": {}}
    return api.put(
        "resourceclaims", old | {"status": {"allocation": {"devices": {"results": results}}, "reservedFor": users}}
    )


def end(api, name):
    """The pod goes, and the controller manager deallocates."""
    if api.get("pods", name, "team"):
        api.delete("pods", name, "team")
    api.put("resourceclaims", api.get("resourceclaims", name, "team") | {"status": {}})


def answers(api, name):
    devices = api.get("resourceclaims", name, "team")["status"].get("devices", [])
    return {one["type"].partition("/")[2]: one["message"] for device in devices for one in device["conditions"]}


def evicted(api):
    return [name for _, verb, _, name in api.writes if verb == "eviction"]


async def kubelet(site, verb, claim, node="n", **params):
    body = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
    return await site.http.post(f"/v1/nodes/{node}/{verb}", json=body, params=params)


async def prepared(site, claim, node="n"):
    reply = await kubelet(site, "prepare", claim, node, wait=30)
    assert reply.json().get("state") == "ready", reply.text
    return reply.json()


async def states(site):
    return [one["state"] for one in (await site.get("/v1/claims", project="*"))["items"]]


async def states_become(site, *expected):
    async def look():
        return await states(site) == list(expected)

    await until(look)
