import httpx

from stack.waiting import PATIENCE


class Api(httpx.Client):
    def __init__(self, url, headers):
        # With no kept connections, a server's restart is not an error here.
        limits = httpx.Limits(max_keepalive_connections=0)
        super().__init__(base_url=url, headers=headers, timeout=PATIENCE, limits=limits, trust_env=False, verify=False)

    def call(self, method, path, body=None, **params):
        """The JSON of a reply that must be a success."""
        reply = self.request(method, path, json=body, params=params or None)
        assert reply.is_success, f"{method} {reply.url}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None
