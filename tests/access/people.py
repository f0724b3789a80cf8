"""A site with two projects, and requests under any token."""

from partita.core.access import agent_token_name

FLEET = """
models:
  - name: card
    kind: fpga
    slots: 2
    attributes: {memory: 1Gi}
    profiles:
      whole: {layout: whole, max: 1}
      half: {size: 1, starts: [0, 1], region: half}
bitstreams:
  - {name: crypto-v1, region: half, functions: {crypto: 4}}
nodes:
  - {name: n, devices: [{model: nvidia-a100-40gb}, {model: card}]}
"""


async def send(site, token, method, path, body=None, **params):
    request = site.http.build_request(method, path, params=params or None, **_body(body))
    del request.headers["Authorization"]
    if token:
        request.headers["Authorization"] = f"Bearer {token}"
    return await site.http.send(request)


def _body(body):
    return {"content": body} if isinstance(body, bytes) else {"json": body}


async def token(site, role, name=None, **fields):
    named = {} if role == "agent" else {"name": name or f"a-{role}"}
    reply = await site.http.post("/v1/tokens", json={"role": role, **named, **fields})
    assert reply.status_code == 201, reply.text
    return reply.json()["secret"]


async def member(site, project, **fields):
    assert (await site.http.post("/v1/projects", json={"name": project, **fields})).status_code == 201
    return await token(site, "member", f"of-{project}", project=project)


async def revoke(site, name=None, *, node=None):
    assert (await site.http.delete(f"/v1/tokens/{name or agent_token_name(node)}")).status_code == 204


def claim(*requests, **fields):
    return {"requests": [{"profile": one} if isinstance(one, str) else one for one in requests], **fields}


def outcome(reply):
    return reply.status_code, reply.json()["code"] if reply.is_error else None
