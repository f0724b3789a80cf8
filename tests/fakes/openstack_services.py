"""As much of Keystone, Nova, Glance and Placement's allocations as the background tasks use, on loopback."""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from partita.openstack.cloud import load_cloud

PROJECT = "service-project"
PASSWORD = "a-password-for-tests"


class Services:
    def __init__(self, folder):
        self.folder = folder
        self.calls, self.events, self.flavors, self.hosts = [], [], [], {}
        self.servers, self.allocations, self.images, self.files = {}, {}, {}, {}
        self.roles, self.token, self.accelerator = ["admin", "service"], "a-token", None
        # By a pattern of `METHOD PATH BODY`: a reply in place of the usual one, or a function that is given the call.
        self.faults = {}
        self._used, self._lock = set(), threading.RLock()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"services": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def login(self, password=PASSWORD):
        where = f"auth_type = v3password\nauth_url = {self.url}/v3\n"
        return f"{where}username = svc\npassword = {password}\nuser_domain_id = default\nproject_id = {PROJECT}\n"

    def config(self, *sections):
        path = self.folder / "openstack.conf"
        path.write_text("".join(f"[{section}]\n{self.login()}" for section in sections))
        return path

    def cloud(self, *sections):
        return load_cloud(self.config(*sections))

    def count(self, pattern):
        return sum(bool(re.match(pattern, call)) for call in list(self.calls))

    def add_server(self, server, status="ACTIVE", host="host", task=None):
        shown = {"status": status, "OS-EXT-SRV-ATTR:hypervisor_hostname": host, "OS-EXT-STS:task_state": task}
        self.servers[server] = shown

    def add_image(self, content, **fields):
        usual = {"id": str(uuid.uuid4()), "name": "found", "owner": PROJECT, "visibility": "shared", "tags": ["FPGA"]}
        image = usual | {"status": "active", "size": len(content)} | fields
        with self._lock:
            self.files[image["id"]], self.images[image["id"]] = content, image
        return image["id"]

    def answer(self, method, path, query, content):
        body = json.loads(content) if content and not path.endswith("/file") else content
        call = f"{method} {path} {body if isinstance(body, dict) else ''}"
        self.calls.append(call)

        def usual():
            with self._lock:
                return self._usual(method, path.strip("/").split("/"), query, body)

        fault = next((fault for pattern, fault in list(self.faults.items()) if re.match(pattern, call)), None)
        return usual() if fault is None else fault(usual) if callable(fault) else fault

    def _usual(self, method, parts, query, body):
        match parts:
            case ["v3", "auth", "tokens"]:
                return self._token(body["auth"]["identity"]["password"]["user"]["password"])
            case ["os-server-external-events"]:
                events = [one | {"code": self._code(one["server_uuid"])} for one in body["events"]]
                self.events += events
                return 200 if all(one["code"] == 200 for one in events) else 207, {"events": events}
            case ["servers"]:
                return (200, {"servers": []}) if "admin" in self.roles else (403, {})
            case ["servers", server] if server in self.servers and "admin" in self.roles:
                return 200, {"server": self.servers[server]}
            case ["servers", server]:
                return 404, {"itemNotFound": {"code": 404, "message": f"Instance {server} could not be found."}}
            case ["flavors", "detail"]:
                return 200, {"flavors": self.flavors}
            case ["resource_providers"]:
                names = [name for name, traits in self.hosts.items() if query.get("required") in (None, *traits)]
                return 200, {"resource_providers": [{"name": name, "parent_provider_uuid": None} for name in names]}
            case ["resource_providers", provider, "allocations"]:
                return 200, {"allocations": {one: {} for one, its in self.allocations.items() if provider in its}}
            case ["allocations", server]:
                return 200, {"allocations": {provider: {} for provider in self.allocations.get(server, ())}}
            case ["v2", "images"]:
                return self._list(query) if method == "GET" else self._create(body)
            case ["v2", "images", image, *file] if image in self.images:
                return self._image(method, self.images[image], file, body)
        return 404, {}

    def _token(self, password):
        if password != PASSWORD:
            return 401, {"error": {"message": "The request you have made requires authentication."}}
        urls = dict.fromkeys(("placement", "compute", "image"), self.url) | {"accelerator": self.accelerator}
        catalog = [
            {"type": kind, "endpoints": [{"interface": "public", "url": url}]} for kind, url in urls.items() if url
        ]
        who = {
            "user": {"id": "1", "name": "svc"},
            "project": {"id": PROJECT},
            "roles": [{"name": r} for r in self.roles],
        }
        return 201, {
            "token": {"methods": ["password"], "expires_at": "2999-01-01T00:00:00Z", "catalog": catalog, **who}
        }

    def _code(self, server):
        if server not in self.servers:
            return 404
        return 200 if self.servers[server]["OS-EXT-SRV-ATTR:hypervisor_hostname"] else 422

    def _list(self, query):
        def passes(image):
            same = all(query.get(key, "all") in ("all", image[key]) for key in ("owner", "visibility"))
            return same and query.get("tag", "") in ("", *image["tags"])

        images = [dict(image) for image in self.images.values() if passes(image)]
        at = [image["id"] for image in images].index(query["marker"]) + 1 if "marker" in query else 0
        return 200, {"images": images[at : at + 3]} | ({"next": "more"} if images[at + 3 :] else {})

    def _create(self, body):
        if body["id"] in self._used:
            return 409, {}
        self._used.add(body["id"])
        self.images[body["id"]] = {"owner": PROJECT, "status": "queued", "size": None} | body
        return 201, body

    def _image(self, method, image, file, body):
        if method == "GET":
            return 200, self.files[image["id"]] if file else dict(image)
        if method == "DELETE":
            del self.images[image["id"]]
        elif method == "PUT":
            if image["status"] != "queued":
                return 409, {}
            self.files[image["id"]] = body
            image |= {"status": "active", "size": len(body)}
        else:
            for step in body:
                image[step["path"][1:]] = step.get("value")
                if step["op"] == "remove":
                    del image[step["path"][1:]]
            return 200, dict(image)
        return 204, b""


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        url, content = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = self.services.answer(self.command, url.path, dict(parse_qsl(url.query)), content)
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("X-Subject-Token", self.services.token)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass
