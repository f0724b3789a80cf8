import httpx

from cluster.waiting import PATIENCE


class Api(httpx.Client):
    def __init__(self, url, token, verify=False):
        headers = {"Authorization": f"Bearer {token}"}
        # httpx can close a kept connection while another thread uses it, and so can the server.
        limits = httpx.Limits(max_keepalive_connections=0)
        super().__init__(base_url=url, headers=headers, timeout=PATIENCE, limits=limits, trust_env=False, verify=verify)

    def call(self, method, path, body=None, **params):
        """The JSON of a reply that must be a success."""
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else None
        reply = self.request(method, path, json=body, params=params or None, headers=headers)
        assert reply.is_success, f"{method} {reply.url}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None
