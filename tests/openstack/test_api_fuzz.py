"""Good calls of every operation, each with something spoilt. `PARTITA_SEEDS` makes more of them."""

import json
import os
import random
from collections import Counter
from urllib.parse import quote

from fakes.nova_client import ARQS, REGION, TYPE_B, fault, new_uuid, nova_of, steps
from partita.openstack.api.app import OPERATIONS
from partita.server.settings import OpenStackSettings

ROUNDS = int(os.environ.get("PARTITA_SEEDS", "15"))
TEXTS = ["", " ", "-1", "0", "1e9", "9" * 5000, "x" * 300, "\x00", "\n", "é", "²", "a,b", ",", "{}", "%", "null"]
VALUES = [*TEXTS, None, True, -1, 0, 2**63, 10**30, 1.5, [], {}, [[]], [None], {"": {}}, "\ud800", float("nan")]


def spoilt(value, chance):
    if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
        return chance.choice(VALUES)
    value = value.copy()
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (how := chance.random()) < 0.7:
        value[key] = spoilt(value[key], chance)
    elif (gone := value.pop(key)) and how < 0.9 and isinstance(value, dict):
        value[key[: chance.randrange(len(key) + 1)] + chance.choice(TEXTS)] = gone
    return value


async def good_calls(nova, image, n):
    """A method, a path with {} for the name, the name, a query and a body."""
    [device, _], [deployable, _] = [(await nova.call("GET", f"/{what}"))[what] for what in ("devices", "deployables")]
    new_note = {"deployable_id": deployable["device_id"], "key": "k", "value": "v"}
    note, [arq] = await nova.call("POST", "/attributes", new_note), await nova.create("b")
    bind = {arq: steps(await nova.offered(TYPE_B) or new_uuid(), server := new_uuid(), project_id="p")}
    profile = {"name": f"p{n}", "groups": [REGION | {"accel:x": "y"}], "description": "", "uuid": new_uuid()}
    filters = {"filters.field": ["sort_key", "limit", "uuid"], "filters.value": ["uuid", "1", device["uuid"]]}
    program = [{"op": "replace", "path": "/program", "value": [{"image_uuid": image}]}]
    return [
        ("POST", "/device_profiles", "", {}, [profile]),
        ("GET", "/device_profiles", "", {"name": f"p{n}"}, None),
        ("GET", "/device_profiles/{}", "b", {}, None),
        ("POST", ARQS, "", {}, {"device_profile_name": "b"}),
        ("PATCH", ARQS + "/{}", arq, {}, bind),
        ("GET", ARQS, "", {"instance": server}, None),
        ("GET", ARQS + "/{}", arq, {}, None),
        ("DELETE", ARQS, "", {"arqs": arq}, None),
        ("DELETE", "/device_profiles", "", {"value": f"p{n}"}, None),
        ("GET", "/devices", "", {"hostname": "host", **filters}, None),
        ("GET", "/devices/{}", device["uuid"], {}, None),
        ("POST", "/devices/{}/disable", device["uuid"], {}, None),
        ("POST", "/devices/{}/enable", device["uuid"], {}, None),
        ("GET", "/deployables", "", filters, None),
        ("GET", "/deployables/{}", deployable["uuid"], {}, None),
        ("PATCH", "/deployables/{}/program", deployable["uuid"], {}, program),
        ("POST", "/attributes", "", {}, new_note),
        ("GET", "/attributes", "", {"deployable_id": deployable["device_id"], "key": "k"}, None),
        ("GET", "/attributes/{}", note["uuid"], {}, None),
        ("DELETE", "/attributes/{}", note["uuid"], {}, None),
    ]


async def test_bad_input_is_never_a_fault_of_the_server(tmp_path, caplog):
    chance, statuses = random.Random(0), Counter()
    async with nova_of(tmp_path, openstack=OpenStackSettings(bind_seconds=0.05)) as nova:
        body = {
            "name": "x",
            "region": "half",
            "functions": {"X": 1},
            "properties": {"glance_id": (image := new_uuid())},
        }
        await nova.site.http.post("/v1/bitstreams", json=body)
        await nova.add_profile("b", TYPE_B)
        for n in range(ROUNDS):
            calls = await good_calls(nova, image, n)
            assert len(calls) == len(OPERATIONS) == 20
            for method, path, name, query, body in calls:
                part = chance.choice(["none", "name", *["query"] * 3 * bool(query), *["body"] * 6 * bool(body)])
                if part == "name":
                    name = chance.choice([*TEXTS, name.upper(), name[:-1]])
                elif part == "query":
                    key, text = chance.choice([*query, "other"]), chance.choice(TEXTS)
                    query = query | {key: chance.choice([text, [text] * 2, [text] * 3])}
                content = json.dumps(spoilt(body, chance) if part == "body" else body)
                reply = await nova.send(method, path.format(quote(name)), content=content, version="latest", **query)
                statuses[reply.status_code] += 1
                assert reply.status_code < 500, (method, path, name, query, content)
                assert reply.is_success or 0 < len(fault(reply, reply.status_code)) < 1500
    assert {200, 201, 204, 400, 404} <= statuses.keys()
    assert not [record for record in caplog.records if record.exc_info]
