"""Asks Partita which hosts have a device profile's functions loaded. No fault of Partita's reaches the caller."""

import json
import logging
import ssl
import threading
import time
from collections.abc import Collection
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlencode, urlsplit

# Proxies refuse a request line of 8 KiB. With more hosts than fit, Partita is asked about all.
_LONGEST_QUERY = 7000
_MOST_ITEMS = 1000
_LONGEST_REPLY = 4 << 20

log = logging.getLogger(__name__)


class Partita:
    def __init__(self, url: str, token: str, cafile: str | None, timeout: float, retry_seconds: float = 10) -> None:
        self._url = urlsplit(url)
        if self._url.scheme not in ("http", "https") or not self._url.hostname or self._url.port == 0:
            raise ValueError("`url` is not an address such as https://partita.example.org:7878")
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError("`token` is not a token of Partita's")
        self._trust = ssl.create_default_context(cafile=cafile) if self._url.scheme == "https" else None
        self._token, self._timeout, self._retry_seconds = token, timeout, retry_seconds
        self._lock = threading.Lock()
        # While Partita does not answer: when to try it again.
        self._retry_at: float | None = None

    def loaded(self, device_profile: str, hosts: Collection[str]) -> dict[str, int]:
        """By host: how many of the functions need no programming there. Empty if Partita does not say in time.

        After one failure nobody waits for it, until a call in the background has been answered.
        """
        with self._lock:
            was_down = self._retry_at is not None
            if self._retry_at is not None:
                if time.monotonic() < self._retry_at:
                    return {}
                self._retry_at = time.monotonic() + self._retry_seconds
        answers: list[dict[str, int]] = []
        # A socket's time-out covers neither the name's look-up nor a reply that trickles.
        call = threading.Thread(target=self._try, args=(device_profile, hosts, answers), daemon=True)
        call.start()
        if was_down:
            return {}
        call.join(self._timeout)
        if call.is_alive():
            self._fail(f"no answer in {self._timeout:g} s")
        return answers[0] if answers else {}

    def _try(self, device_profile: str, hosts: Collection[str], answers: list[dict[str, int]]) -> None:
        deadline = time.monotonic() + self._timeout
        try:
            answers.append(_by_host(self._get(device_profile, hosts), hosts))
        except Exception as error:
            self._fail(str(error) or type(error).__name__)
            return
        with self._lock:
            if self._retry_at is not None and time.monotonic() < deadline:
                self._retry_at = None
                log.info("Partita answers again")

    def _fail(self, why: str) -> None:
        with self._lock:
            if self._retry_at is None:
                log.warning("Hosts are weighed without Partita until it answers again: %s", why)
            self._retry_at = time.monotonic() + self._retry_seconds

    def _get(self, device_profile: str, hosts: Collection[str]) -> dict[str, set[str]]:
        """The loaded functions, by node."""
        about_all = {"device_profile": device_profile, "loaded": "true", "limit": _MOST_ITEMS}
        query = urlencode({**about_all, "hosts": ",".join(hosts)}, safe=",")
        query = query if len(query) <= _LONGEST_QUERY else urlencode(about_all)
        with closing(self._connection()) as connection:
            path = f"{self._url.path.rstrip('/')}/v1/accelerators?{query}"
            connection.request("GET", path, headers={"Authorization": f"Bearer {self._token}"})
            reply = connection.getresponse()
            if reply.status != 200:
                raise ValueError(f"it answered {reply.status} {reply.reason}")
            items = json.loads(reply.read(_LONGEST_REPLY))["items"]
        functions: dict[str, set[str]] = {}
        for item in items:
            functions.setdefault(item["node"].lower(), set()).add(item["function"])
        return functions

    def _connection(self) -> HTTPConnection:
        if self._trust:
            return HTTPSConnection(self._url.netloc, timeout=self._timeout, context=self._trust)
        return HTTPConnection(self._url.netloc, timeout=self._timeout)


def _by_host(functions: dict[str, set[str]], hosts: Collection[str]) -> dict[str, int]:
    """Either side may have only the short name. Two different full names are never one host."""
    by_short = {node.partition(".")[0]: its for node, its in functions.items()}
    counts = {}
    for host in hosts:
        name = host.lower()
        short = name.partition(".")[0]
        if its := functions.get(name) or (by_short if name == short else functions).get(short):
            counts[host] = len(its)
    return counts
