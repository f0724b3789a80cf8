"""Spoilt copies of good requests, which get further into a real server than generated ones do."""

import copy
import json
from collections import Counter
from hashlib import sha256
from urllib.parse import quote, urlencode

import httpx
from fuzz.damage import SEEDS, chances, mangled, places

from support import TOKEN, Server, Site, gpu

ENROL = "/v1/nodes/{}/enrol"
JOIN = {"boot": "b", "run": 1, "session": "s"}
CARD = {"kind": "fpga", "counters": {"c": 9}, "profiles": {"r": {"consumes": {"c": 1}, "region": "r"}}}
GPU = gpu(0, attributes={"numa": 0}, remarks=["a"], foreign=[{"profile": "1g.5gb", "start": 0, "handle": "h"}])
FPGA = {"id": "f", "name": "f", "loaded": [{"profile": "r", "bitstream": "b"}]}
CLAIM = {"requests": [{"profile": "1g.5gb", "where": {"numa": {"min": 0}}}], "name": "job", "labels": {"a": "b"}}
BITSTREAM = {"name": "b", "region": "r", "functions": {"f": 2}, "tags": ["t"], "properties": {"a": "b"}}


def good_requests(node, wanted):
    """A claim's life on a new node, and under its name. `wanted` is what the server last told that node."""

    def report(status, **fields):
        grants = [{"grant": one["order"]["grant"], "status": status, **fields} for one in wanted.get("grants", ())]
        wanted["sequence"] = wanted.get("sequence", 0) + 1
        seen = {key: wanted.get(key) for key in ("ledger", "epoch", "number")}
        sender = {"session": "s", "seen": seen, "sequence": wanted["sequence"]}
        body = {"devices": [GPU, FPGA | {"model": node}], "grants": grants[:1], "sender": sender}
        return "PUT", "/v1/nodes/{}", {"name": node, "body": body}

    yield "POST", "/v1/projects", {"body": {"name": node, "raw": True}}
    yield "POST", "/v1/tokens", {"body": {"role": "member", "name": node, "project": node, "seconds": 9000}}
    yield "DELETE", "/v1/tokens/{}", {"name": node}
    yield "POST", ENROL, {"name": node, "body": {"hash": sha256(node.encode()).hexdigest()}}
    yield "POST", "/v1/models", {"body": CARD | {"name": node}}
    yield "POST", "/v1/bitstreams", {"body": BITSTREAM}
    yield "POST", "/v1/nodes/{}/join", {"name": node, "body": JOIN | {"machine": node, "agent": node}}
    yield report("building")
    yield "POST", "/v1/claims", {"query": {"project": "default"}, "body": CLAIM | {"name": node, "nodes": [node]}}
    yield "POST", "/v1/explain", {"body": {"requests": [{"function": "f", "count": 2}], "nodes": [node], "same": ["a"]}}
    yield report("building")
    yield report("ready", handle="h2", attach={"type": "mig", "uuid": "MIG-1", "devices": ["/dev/a"], "n": 1})
    yield "GET", "/v1/claims/{}/attach", {"name": node, "query": {"format": "env", "grant": 0}}
    yield report("trouble", cause="why")
    yield "GET", "/v1/claims", {"query": {"project": "*", "label": ["a=b"], "node": node, "limit": 1}}
    yield "GET", "/v1/history", {"query": {"claim": node, "node": node, "what": "reserved", "after": "MQ"}}
    yield "DELETE", "/v1/claims/{}", {"name": node, "query": {"why": "done"}}
    yield report("blocked", cause="why")
    yield "POST", "/v1/adopt", {"body": {"node": node, "device": "gpu-0", "handles": ["h"], "labels": {"a": "b"}}}
    yield report("released")


def hard_to_store(good, chance):
    """With one value that is valid JSON, but that a database's column may not take."""
    parts = copy.deepcopy(good)
    (*_, step), holder = chance.choice([(path, on) for path, on in places(parts) if type(on[path[-1]]) in (str, int)])
    texts = ("a\0", "a\0", "\ud800", "\\u0000", "".join(chr(0x20000 + chance.randrange(2**15)) for _ in range(1000)))
    holder[step] = chance.choice(texts if isinstance(holder[step], str) else (2**31, 2**53, 2**63, 10**30))
    return parts


def send(http, token, method, path, parts):
    name, query, body = (parts.get(key) for key in ("name", "query", "body"))
    url = path.format(quote(str(name), safe="", errors="surrogatepass"))
    url += "?" + urlencode(query, doseq=True, errors="surrogatepass")[:30_000] if isinstance(query, dict) else ""
    content = None if body is None else json.dumps(body)
    return http.request(method, url, content=content, headers={"Authorization": f"Bearer {token}"})


def everything(http):
    def listed(what, **query):
        while (page := http.get(f"/v1/{what}", params=query | {"limit": 1000}).json())["items"]:
            yield from page["items"]
            if not page["next"]:
                break
            query["after"] = page["next"]

    devices = [(one["node"], one["id"], one["attributes"]) for one in listed("devices")]
    others = ("models", "bitstreams", "projects", "tokens")
    return devices, list(listed("claims", project="*")), [list(listed(what)) for what in others]


def test_nothing_is_a_fault_of_the_server_and_what_was_taken_outlives_it(tmp_path):
    (tmp_path / "settings.yaml").write_text("{silent_after_seconds: 86400, hold_back_seconds: 0}")
    with (
        Server(tmp_path, "serve", "--settings", tmp_path / "settings.yaml") as server,
        httpx.Client(
            base_url=server.url, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=60
        ) as http,
    ):
        joining = http.post("/v1/tokens", json={"role": "join", "name": "j", "uses": 10**6}).json()["secret"]
        taken = Counter()
        for number, chance in enumerate(chances(0.5)):
            wanted = {}
            for method, path, good in good_requests(f"n{number}", wanted):
                for parts in chance.sample((mangled(good, chance), hard_to_store(good, chance), good), 3):
                    reply = send(http, joining if path == ENROL else TOKEN, method, path, parts)
                    about = f"{method} {path} {parts!r:.3000}: {reply.status_code} {reply.text:.500}"
                    assert reply.status_code < 500, about
                    assert not reply.is_error or 0 < len(reply.json()["message"]) < 2500, about
                    taken[method, path] += reply.is_success
                    if parts is good and reply.status_code == 200 and path.startswith("/v1/nodes"):
                        wanted |= reply.json()
        assert min(taken.values()) >= SEEDS // 10, taken
        before = everything(http)
        assert "Traceback" not in server.log.read_text()
        server.stop()
        server.start()
        assert everything(http) == before


async def test_one_agent_cannot_use_up_the_epochs(tmp_path):
    async with Site(tmp_path) as site:
        seen = {"ledger": (await site.get("/v1/status"))["ledger"], "epoch": 2**53, "number": 0}
        reply = await site.http.post("/v1/nodes/n/join", json=JOIN | {"machine": "m", "agent": "a", "seen": seen})
        assert reply.is_client_error
        assert (await site.get("/v1/status"))["epoch"] == 0
