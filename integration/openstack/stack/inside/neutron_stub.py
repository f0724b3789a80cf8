"""A Neutron that has nothing: every list is empty."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Neutron(BaseHTTPRequestHandler):
    def do_GET(self):
        kind = self.path.partition("?")[0].rstrip("/").rpartition("/")[-1].replace("-", "_")
        link = {"rel": "self", "href": f"http://127.0.0.1:{self.server.server_port}/v2.0/"}
        body = {kind: []} if kind else {"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Neutron).serve_forever()
