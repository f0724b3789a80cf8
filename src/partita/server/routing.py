"""A route's declaration. The app and the OpenAPI document are both made from these, so they cannot disagree."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct

from partita.core.errors import Invalid
from partita.server.service import Service

Q = TypeVar("Q", bound=Struct)
B = TypeVar("B")

Method = Literal["GET", "POST", "PUT", "DELETE"]
Reply = tuple[int, object]  # status, body


class Raw(NamedTuple):
    """A reply that is not JSON."""

    content: bytes | AsyncIterator[bytes]
    media_type: str


class Query(Struct, frozen=True, forbid_unknown_fields=True):
    """Unknown parameters are refused: a misspelt one would otherwise change what a request does in silence."""


def pairs(words: list[str], parameter: str) -> list[tuple[str, str]]:
    """Of a parameter that is repeated as KEY=VALUE."""
    if not all("=" in word for word in words):
        raise Invalid("write each as KEY=VALUE", (parameter,))
    return [(key, value) for key, _, value in (word.partition("=") for word in words)]


@dataclass(slots=True)
class Call(Generic[Q, B]):
    service: Service
    who: str
    # The path's one parameter, if it has one.
    name: str
    query: Q
    body: B


Handler = Callable[[Call[Any, Any]], Awaitable[Reply]]


@dataclass(frozen=True)
class Route:
    method: Method
    path: str
    handler: Handler
    query: type[Query]
    # `bytes` is a file as it is, and anything else JSON.
    body: type[Any] | None
    # By status. None is a reply without a body.
    replies: Mapping[int, Any]
    # The statuses of its errors, beside those that any route can give.
    errors: tuple[int, ...]
    public: bool
    # The handler is given the body's bytes, and decodes them itself.
    undecoded: bool


def route(
    method: Method,
    path: str,
    replies: Mapping[int, Any],
    *,
    query: type[Query] = Query,
    body: type[Any] | None = None,
    errors: tuple[int, ...] = (),
    public: bool = False,
    undecoded: bool = False,
) -> Callable[[Handler], Route]:
    """The handler's docstring describes the route in the OpenAPI document."""
    return lambda handler: Route(method, path, handler, query, body, replies, errors, public, undecoded)
