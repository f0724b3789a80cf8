"""A small Kubernetes API server on loopback: lists, watches, versions, dropped fields, and faults."""

import asyncio
import json
import re
from contextlib import suppress
from copy import deepcopy
from itertools import count
from urllib.parse import parse_qsl, urlsplit
from uuid import uuid4

from kubernetes.scheduler import Scheduler

_PATH = re.compile(r"/(?:api|apis/resource\.k8s\.io)/v1(?:/namespaces/([^/]+))?/(\w+)(?:/([^/]+))?(?:/(\w+))?")
_GATES = {
    "counters": ("sharedCounters", "consumesCounters"),
    "taints": ("taints",),
    "binding": ("bindsToNode", "bindingConditions", "bindingFailureConditions"),
}
_PLURALS = ("namespaces", "nodes", "pods", "resourceslices", "resourceclaims", "deviceclasses")


def status(code, message="", name=None):
    return code, {"kind": "Status", "code": code, "message": message, "details": {"name": name} if name else {}}


def _key(metadata):
    return metadata.get("namespace"), metadata["name"]


def _passes(one, selector):
    for field, sign, value in re.findall(r"([\w.]+)(!?=)([^,]*)", selector):
        part, key = field.split(".")
        if (one.get(part, {}).get(key, "") == value) != (sign == "="):
            return False
    return True


class ApiServer:
    def __init__(self, folder, *gates, minor="34"):
        self.folder, self.gates, self.minor = folder, set(gates), minor
        # What only real writes drop, as another replica of the API server might.
        self.dropped_late = set()
        self.objects = {plural: {} for plural in _PLURALS}
        self.events, self.oldest, self._versions = [], 0, count(1)
        # Each request as (token, method, path), and each that changed something as (token, method, plural, name).
        self.requests, self.writes = [], []
        # The watches of these tokens lose their events.
        self.deaf = set()
        # May answer a request in the server's place, or delay it.
        self.intercept = None
        self._news, self._connections = asyncio.Event(), {}
        self.put("namespaces", {"metadata": {"name": "kube-system"}})
        self.put("deviceclasses", {"metadata": {"name": "any"}, "spec": {}})

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.hang_up()

    def hang_up(self):
        for task in self._connections:
            task.cancel()

    def compact(self):
        """Every watch gets 410."""
        self.oldest = next(self._versions)
        self._wake()

    def kubeconfig(self, token="one"):
        file = self.folder / f"{token}-{self.url.rpartition(':')[2]}.kubeconfig"
        content = {
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": self.url, "insecure-skip-tls-verify": True}}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        file.write_text(json.dumps(content))
        return str(file)

    def get(self, plural, name, namespace=None):
        return self.objects[plural].get((namespace, name))

    def put(self, plural, one):
        defaults = {"uid": str(uuid4()), "creationTimestamp": "2026-01-01T00:00:00Z"}
        one = one | {"metadata": defaults | one["metadata"] | {"resourceVersion": str(next(self._versions))}}
        self._tell(plural, self.objects[plural].get(_key(one["metadata"])), one)
        self.objects[plural][_key(one["metadata"])] = one
        return one

    def delete(self, plural, name, namespace=None):
        old = self.objects[plural].pop((namespace, name))
        self._tell(plural, old | {"metadata": old["metadata"] | {"resourceVersion": str(next(self._versions))}}, None)

    def _tell(self, plural, old, new):
        self.events.append((int((new or old)["metadata"]["resourceVersion"]), plural, old, new))
        self._wake()

    def _wake(self):
        self._news.set()
        self._news = asyncio.Event()

    def slices(self, pool="n"):
        """Those that a scheduler would use."""
        specs = {name: one["spec"] for (_, name), one in self.objects["resourceslices"].items()}
        specs = {name: spec for name, spec in specs.items() if spec["pool"]["name"] == pool}
        top = max((spec["pool"]["generation"] for spec in specs.values()), default=0)
        specs = {name: spec for name, spec in specs.items() if spec["pool"]["generation"] == top}
        return specs if all(spec["pool"]["resourceSliceCount"] == len(specs) for spec in specs.values()) else {}

    def free(self, pool="n", **wanted):
        """The devices that a scheduler could pick now."""
        scheduler = Scheduler(self.slices(pool))
        allocations = [one.get("status", {}).get("allocation") for one in self.objects["resourceclaims"].values()]
        results = [result for one in allocations if one for result in one["devices"]["results"]]
        held = [one["device"] for one in results if one["pool"] == pool and one["device"] in scheduler.devices]
        return scheduler.free(held, **wanted)

    async def _serve(self, reader, writer):
        self._connections[asyncio.current_task()] = None
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                method, target, _ = head.split(" ", 2)
                length = re.search(r"(?i)content-length: (\d+)", head)
                body = json.loads(await reader.readexactly(int(length[1]))) if length and int(length[1]) else None
                token, url = re.search(r"Bearer (\w+)", head)[1], urlsplit(target)
                params = dict(parse_qsl(url.query))
                self.requests.append((token, method, url.path))
                answer = await self.intercept(token, method, url.path) if self.intercept else None
                if "watch" in params and not answer:
                    await self._watch(writer, token, _PATH.fullmatch(url.path)[2], params)
                    break
                code, reply = answer or self._answer(token, method, url.path, params, body)
                content = json.dumps(reply).encode()
                writer.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (code, len(content), content))
        writer.close()
        del self._connections[asyncio.current_task()]

    async def _watch(self, writer, token, plural, params):
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        since, oldest, selector = int(params["resourceVersion"]), self.oldest, params.get("fieldSelector", "")
        while since >= oldest == self.oldest and not writer.is_closing():
            for version, its_plural, old, new in self.events:
                if version > since and its_plural == plural and token not in self.deaf:
                    was, now = (bool(one) and _passes(one, selector) for one in (old, new))
                    kind = "MODIFIED" if was and now else "ADDED" if now else "DELETED"
                    if was or now:
                        line = json.dumps({"type": kind, "object": new or old}, ensure_ascii=False)
                        writer.write(line.encode() + b"\n")
            since = max(since, self.events[-1][0])
            await self._news.wait()
        if not writer.is_closing():
            writer.write(json.dumps({"type": "ERROR", "object": status(410, "too old")[1]}).encode() + b"\n")

    def _answer(self, token, method, path, params, body):
        if path == "/version":
            return 200, {"major": "1", "minor": self.minor, "gitVersion": f"v1.{self.minor}"}
        namespace, plural, name, below = _PATH.fullmatch(path).groups()
        old = self.objects[plural].get((namespace, name or (body and body["metadata"].get("name"))))
        if method == "GET" and not name:
            return 200, self._page(plural, params)
        if name and not old:
            return status(404, "not found", name)
        if method == "GET":
            return 200, old
        if method == "POST" and not name:
            if old:
                return status(409, "it exists")
            if "dryRun" in params:
                return 201, self._kept(body, self.gates)
        else:
            options = body.get("deleteOptions", body)
            expected = options.get("preconditions") or {k: body["metadata"][k] for k in ("uid", "resourceVersion")}
            if not expected.items() <= old["metadata"].items():
                return status(409, "it has been modified")
        if plural == "resourceslices" and method == "PUT" and old["spec"]["nodeName"] != body["spec"]["nodeName"]:
            return status(422, "nodeName is immutable")
        self.writes.append((token, below or method, plural, name or body["metadata"]["name"]))
        if method == "DELETE" or below == "eviction":
            self.delete(plural, name, namespace)
            return status(200)
        if below == "status":
            return 200, self.put(plural, old | {"status": body["status"]})
        return 200, self.put(plural, self._kept(body, self.gates - self.dropped_late))

    def _page(self, plural, params):
        """Small pages, so that every list has several."""
        version, _, after = params.get("continue", f"{next(self._versions)}/").partition("/")
        found = {f"{key}": one for key, one in self.objects[plural].items()}
        keys = sorted(key for key in found if key > after and _passes(found[key], params.get("fieldSelector", "")))
        more = {"continue": f"{version}/{keys[1]}"} if len(keys) > 2 else {}
        return {"metadata": {"resourceVersion": version, **more}, "items": [found[key] for key in keys[:2]]}

    def _kept(self, one, gates):
        one = deepcopy(one)
        for holder in (one["spec"], *one["spec"].get("devices", ())):
            for field in (field for gate, fields in _GATES.items() if gate not in gates for field in fields):
                holder.pop(field, None)
            for taint in holder.get("taints", ()):
                taint["timeAdded"] = f"2026-01-01T00:00:{len(self.writes) % 60:02}Z"
        return one
