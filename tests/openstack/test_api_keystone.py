"""The real middleware, before a small Keystone on loopback."""

import asyncio
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fakes.nova_client import ARQS, TYPE_A, fault, new_uuid, nova_of
from partita.openstack.api.keystone import Keystone
from partita.openstack.cloud import BadConfig, load_cloud
from support import TOKEN, until

CONFIG = """
[keystone_authtoken]
auth_type = v3password
auth_url = {url}
www_authenticate_uri = {url}
user_id = partita
password = a-secret
project_id = service
http_request_max_retries = 0
delay_auth_decision = true
service_token_roles_required = false
"""
RULE = {"service": "accelerator", "method": "GET", "path": f"/accelerator/v2{ARQS}/*"}


class Tokens(BaseHTTPRequestHandler):
    """A token is USER:PROJECT:ROLE."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.show("partita:service:service")

    def do_GET(self):
        if self.path.startswith("/v3/auth/tokens"):
            return self.show(self.headers["X-Subject-Token"])
        links = [{"rel": "self", "href": self.server.url}]
        return self.reply(200, {"version": {"id": "v3.14", "status": "stable", "links": links}})

    def show(self, token):
        if token.startswith("slow"):
            self.server.asked.set()
            self.server.may_answer.wait(30)
        if token.count(":") != 2 or token in self.server.revoked:
            return self.reply(500 if token == "outage" else 404, {})
        user, project, role = token.split(":")
        domain, endpoints = {"id": "default", "name": "Default"}, [{"interface": "internal", "url": self.server.url}]
        body = {
            "expires_at": "2001-01-01T00:00:00Z" if user == "expired" else "2999-01-01T00:00:00Z",
            **({"application_credential": {"id": "c", "access_rules": [RULE]}} if user == "robot" else {}),
            "methods": ["password"],
            "user": {"id": user, "name": user, "domain": domain},
            "roles": [{"id": role, "name": role}],
            "catalog": [{"id": "k", "type": "identity", "endpoints": endpoints}, {"id": "a", "type": "accelerator"}],
            **({"project": {"id": project, "name": project, "domain": domain}} if project else {"system": {"all": 1}}),
        }
        return self.reply(200, {"token": body})

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("X-Subject-Token", "partita:service:service")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def keystone(folder, more=""):
    with ThreadingHTTPServer(("127.0.0.1", 0), Tokens) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v3"
        server.asked, server.may_answer = threading.Event(), threading.Event()
        server.revoked = set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        (folder / "cyborg.conf").write_text(CONFIG.format(url=server.url) + more)
        try:
            yield server, load_cloud(folder / "cyborg.conf")
        finally:
            server.may_answer.set()
            server.shutdown()


async def test_roles_projects_and_service_tokens(tmp_path):
    with keystone(tmp_path) as (server, cloud):
        async with nova_of(tmp_path, "root:ops:Admin", None, cloud=cloud) as admin:
            await admin.add_profile("a", TYPE_A)
            nova = admin.using("ann:red:member", "nova:service:service")
            _, [arq] = await nova.boot("a")
            await admin.becomes(arq, state="Bound", project_id="red")
            [claim] = admin.site.ledger.peek().claims.values()
            assert (claim.project, claim.owner) == ("red", "ann")
            assert not admin.site.ledger.peek().pins

            calls = [("GET", f"{ARQS}/{arq}", None), ("POST", ARQS, {"device_profile_name": "a"})]
            calls += [("GET", "/devices", None), ("DELETE", "/device_profiles/none", None)]
            calls += [("DELETE", f"{ARQS}?instance={new_uuid()}", None)]
            for tokens, expected in {
                ("eve:red:reader",): [200, 403, 403, 403, 403],
                ("bob:blue:member",): [404, 201, 403, 403, 403],
                ("max:red:manager",): [200, 201, 200, 403, 403],
                ("nova:service:service",): [403, 201, 403, 403, 403],
                ("root:ops:admin",): [200, 201, 200, 404, 403],
                ("root::admin",): [403] * 5,
                ("ann:red:member", "bob:blue:member"): [200, 201, 403, 403, 403],
                ("expired:red:member", "nova:service:service"): [200, 201, 403, 403, 204],
                ("expired:red:member",): [401] * 5,
                ("ann:red:member", "wrong"): [401] * 5,
                ("robot:red:member",): [200, 401, 401, 401, 401],
                (TOKEN,): [401] * 5,
            }.items():
                assert [(await admin.using(*tokens).send(*call)).status_code for call in calls] == expected, tokens

            claimed = {"X-Identity-Status": "Confirmed", "X-Roles": "admin", "X-Project-Id": "ops"}
            refusal = await admin.using("").send("GET", ARQS, headers=claimed)
            fault(refusal, 401)
            assert refusal.headers["WWW-Authenticate"] == f'Keystone uri="{server.url}"'


async def test_keystone_in_trouble_holds_up_nothing_else(tmp_path, caplog):
    with keystone(tmp_path) as (server, cloud):
        async with nova_of(tmp_path, "root:ops:admin", None, cloud=cloud) as admin:
            slow = asyncio.create_task(admin.using("slow:red:reader").call("GET", ARQS))
            await until(server.asked.is_set)
            await admin.call("GET", ARQS)
            assert not slow.done()
            server.may_answer.set()
            assert await slow == {"arqs": []}

            assert "Keystone" in fault(await admin.using("outage").send("GET", ARQS), 503)
            server.shutdown()
            server.server_close()
            assert "Keystone" in fault(await admin.using("new-token:red:reader").send("GET", ARQS), 503)
            await admin.call("GET", ARQS)
    assert "a-secret" not in caplog.text
    assert "new-token" not in caplog.text


async def test_nothing_is_remembered_if_the_middleware_may_cache_nothing(tmp_path):
    with keystone(tmp_path, "token_cache_time = -1") as (server, cloud):
        async with nova_of(tmp_path, "eve:red:reader", None, cloud=cloud) as eve:
            await eve.call("GET", ARQS)
            server.revoked.add("eve:red:reader")
            fault(await eve.send("GET", ARQS), 401)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [("", "auth_type"), ("auth_type = none-such", "none-such"), ("auth_type = password", "auth_url")],
)
def test_a_section_that_cannot_work_stops_the_start(tmp_path, lines, cause):
    (tmp_path / "cyborg.conf").write_text(f"[keystone_authtoken]\n{lines}\n")
    with pytest.raises(BadConfig, match=cause):
        Keystone(load_cloud(tmp_path / "cyborg.conf").conf, 1)
