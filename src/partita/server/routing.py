"""A route's declaration. The app and the OpenAPI document are both made from these, so they cannot disagree."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar, get_args

from msgspec import Meta, Struct

from partita.core.access import Forbidden, Role, Token
from partita.core.changes import Context
from partita.core.errors import Invalid
from partita.core.fleet import Fleet
from partita.server.service import Service

Q = TypeVar("Q", bound=Struct)
B = TypeVar("B")
T = TypeVar("T")

Method = Literal["GET", "POST", "PUT", "DELETE"]
Reply = tuple[int, object]  # status, body
Roles = tuple[Role, ...]
# A parameter that can be given several times.
Repeated = Annotated[list[str], Meta(max_length=128)]

PUBLIC: Roles = ()
ADMINS: Roles = ("admin",)
CLAIMANTS: Roles = ("admin", "member")
USERS: Roles = ("admin", "reader", "member")
AGENTS: Roles = ("admin", "agent")
ANY_TOKEN: Roles = get_args(Role)

DEFAULT_PROJECT = "default"
LONGEST_NAME = 300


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
    """A route reaches the ledger through `read` and `write`, which refuse a token that is no longer good."""

    service: Service
    token: Token
    # The path's one parameter, if it has one.
    name: str
    query: Q
    body: B
    # Whether the token has been checked against all that any replica had acknowledged.
    is_checked: bool = False

    async def read(self) -> Fleet:
        fleet = await self.service.ledger.read()
        self._check(fleet)
        return fleet

    def write(self, command: Callable[[Fleet, Context], T]) -> Awaitable[T]:
        return self.service.ledger.write(self.token.holder, self.guarded(command))

    def guarded(self, command: Callable[[Fleet, Context], T]) -> Callable[[Fleet, Context], T]:
        def run(fleet: Fleet, context: Context) -> T:
            self._check(fleet)
            return command(fleet, context)

        return run

    def _check(self, fleet: Fleet) -> None:
        self.service.tokens.check(fleet, self.token)
        self.is_checked = True

    def project(self, asked: str | None) -> str:
        """The one project that the request is about."""
        return self.only_project(asked) or DEFAULT_PROJECT

    def only_project(self, asked: str | None) -> str | None:
        """For a request that can be about all projects, which is None. To a member, its own is all."""
        own = self.token.project
        if own is not None and asked not in (None, own):
            raise Forbidden(f"This token is for the project {own} alone.")
        return own or asked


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
    # Who may call it. With none, it takes no token.
    roles: Roles
    # It asks the store nothing, so a revocation counts only once this replica has heard of it.
    lags: bool
    # The handler is given the body's bytes, and decodes them itself.
    undecoded: bool
    # It holds the request, as any route does for a parameter `wait`.
    waits: bool

    @property
    def is_for_agents(self) -> bool:
        return "agent" in self.roles or "join" in self.roles

    def admit(self, token: Token, name: str) -> None:
        if token.role not in self.roles:
            raise Forbidden(f"This needs the role {' or '.join(self.roles)}, and the token has the role {token.role}.")
        if token.node is not None and token.node != name and self.path.startswith("/v1/nodes/"):
            raise Forbidden(f"This token is for the node {token.node} alone.")


def routes_in(*modules: ModuleType) -> list[Route]:
    return [one for module in modules for one in vars(module).values() if isinstance(one, Route)]


def route(
    method: Method,
    path: str,
    replies: Mapping[int, Any],
    *,
    roles: Roles,
    query: type[Query] = Query,
    body: type[Any] | None = None,
    errors: tuple[int, ...] = (),
    lags: bool = False,
    undecoded: bool = False,
    waits: bool = False,
) -> Callable[[Handler], Route]:
    """The handler's docstring describes the route in the OpenAPI document."""
    return lambda handler: Route(method, path, handler, query, body, replies, errors, roles, lags, undecoded, waits)
