"""The API server, in plain JSON. lightkube reads the credentials.

Its typed client is not used. That drops the fields it does not know, which an update would then erase, and it has
neither a delete with preconditions nor bookmarks.
"""

import logging
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from json import loads
from typing import Any

from msgspec import json

from partita.server.settings import KubernetesSettings

Json = dict[str, Any]

RESOURCE = "/apis/resource.k8s.io/v1"
SLICES = f"{RESOURCE}/resourceslices"

_SECONDS = 10
_WATCH_SECONDS = 60
_LONGEST_MESSAGE = 500
_DEEPEST = 100
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')


class BadAccess(Exception):
    pass


class ApiError(Exception):
    """`status` is None if no answer came."""

    def __init__(self, message: str, status: int | None = None, name: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        # Of the object that the answer is about.
        self.name = name


def _refusal(what: str, status: int, answer: object) -> ApiError:
    said = answer if isinstance(answer, dict) and answer.get("kind") == "Status" else {}
    message = str(said.get("message", "the answer is not from Kubernetes"))[:_LONGEST_MESSAGE]
    return ApiError(f"Kubernetes answered {status} to {what}: {message}", status, said.get("details", {}).get("name"))


def _shallow(text: str) -> str:
    """With null for whatever is nested too deeply."""
    pieces, at, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in "[{" and (depth := depth + 1) == _DEEPEST + 1:
            pieces.append(text[at : token.start()] + "null")
        elif token[0] in "]}" and (depth := depth - 1) == _DEEPEST:
            at = token.end()
    return "".join(pieces) + text[at:]


def _encoded(body: Json) -> bytes:
    """Escaped as Go does it. Opaque parameters are compared as bytes, and an allocation's must not change."""
    return re.sub("[<>&\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", json.encode(body).decode()).encode()


def _decode(content: bytes) -> Any:
    """Opaque parameters come back as a tenant wrote them, and must not make a whole list unreadable."""
    try:
        return json.decode(content)
    except (ValueError, RecursionError):
        return loads(_shallow(content.decode(errors="replace")))


def _decoded(content: bytes) -> Any:
    try:
        return _decode(content)
    except (ValueError, RecursionError):
        return None


class Api:
    def __init__(self, settings: KubernetesSettings) -> None:
        """Raises BadAccess."""
        try:
            import httpx2
            from lightkube import ConfigError, KubeConfig
            from lightkube.config.client_adapter import AsyncClient, ConnectionParams
        except ImportError:
            raise BadAccess("Kubernetes needs an extra: pip install 'partita[kubernetes]'") from None
        source = f"the kubeconfig {settings.kubeconfig}" if settings.kubeconfig else "the pod's service account"
        try:
            configs = (
                KubeConfig.from_file(settings.kubeconfig) if settings.kubeconfig else KubeConfig.from_service_account()
            )
            if (config := configs.get()) is None or config.user is None:
                raise ConfigError("its context has no user")
            self._http = AsyncClient(config, ConnectionParams(httpx2.Timeout(_SECONDS), trust_env=False))
        except (ConfigError, OSError) as error:
            raise BadAccess(f"cannot use {source}: {error}") from None
        except KeyError as error:
            raise BadAccess(f"cannot use {source}: it lacks {error}") from None
        except Exception:
            # A parser's message may quote a secret.
            raise BadAccess(f"cannot use {source}: it is malformed. `kubectl config view` says where") from None
        logging.getLogger("httpx2").setLevel(logging.WARNING)
        self._failures = (httpx2.HTTPError, httpx2.InvalidURL, ConfigError, OSError)

    async def close(self) -> None:
        await self._http.aclose()

    async def call(
        self, method: str, path: str, body: Json | None = None, *, accept: str = "application/json", **params: str
    ) -> Json:
        headers = {"Accept": accept, "Content-Type": "application/json"}
        with self._reaching():
            content = None if body is None else _encoded(body)
            reply = await self._http.request(method, path, content=content, params=params, headers=headers)
        answer = _decoded(reply.content)
        if not (reply.is_success and isinstance(answer, dict)):
            raise _refusal(f"{method} {path}", reply.status_code, answer)
        return answer

    async def find(self, path: str) -> Json | None:
        """A consistent read. None only if the server says that this very object is not there."""
        try:
            return await self.call("GET", path)
        except ApiError as error:
            if (error.status, error.name) == (404, path.rpartition("/")[2]):
                return None
            raise

    async def pages(self, path: str, params: Mapping[str, str]) -> AsyncIterator[Json]:
        """Of one consistent list."""
        more: dict[str, str] = {}
        while True:
            yield (page := await self.call("GET", path, None, **params, **more))
            if not page["metadata"].get("continue"):
                return
            more = {"continue": page["metadata"]["continue"]}

    async def events(self, path: str, params: Mapping[str, str], version: str) -> AsyncIterator[tuple[str, Json]]:
        """It ends after a minute, so that a connection that has died is noticed."""
        asked = {"watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(_WATCH_SECONDS)}
        asked["resourceVersion"] = version
        what, rest = f"a watch of {path}", b""
        with self._reaching():
            async with self._http.stream(
                "GET", path, params={**params, **asked}, timeout=_WATCH_SECONDS + _SECONDS
            ) as reply:
                if not reply.is_success:
                    raise _refusal(what, reply.status_code, _decoded(await reply.aread()))
                # Not `aiter_lines`, which also splits at characters that JSON may have in a string.
                async for chunk in reply.aiter_bytes():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for event in map(_decode, filter(None, lines)):
                        if event["type"] == "ERROR":
                            raise _refusal(what, event["object"].get("code"), event["object"])
                        yield event["type"], event["object"]

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        if self._http.is_closed:
            raise ApiError("Partita's server is stopping")
        try:
            yield
        except self._failures as error:
            # The message of a header that cannot be sent has the token in it.
            is_told = str(error) and "header value" not in str(error)
            raise ApiError(f"Kubernetes cannot be reached: {error if is_told else type(error).__name__}") from None
