"""Who is calling, in OpenStack's terms, and what each role may do."""

from typing import NamedTuple, Protocol

from partita.core.access import Forbidden, Token, Unauthorized
from partita.server import wire
from partita.server.routing import DEFAULT_PROJECT
from partita.server.service import Service

# Any one of a rule's roles passes it.
Rule = tuple[str, ...]

ADMINS: Rule = ("admin",)
MANAGERS: Rule = ("manager", "admin")
MEMBERS: Rule = ("member", "service", *MANAGERS)
READERS: Rule = ("reader", "member", *MANAGERS)


class Caller(NamedTuple):
    # For its share of the server, and for the history, which has its name.
    token: Token
    roles: frozenset[str]
    # None if the token is not scoped to one.
    project: str | None
    sees_all_projects: bool
    # A service token came with the user's.
    is_through_service: bool
    # It may bind and unbind.
    speaks_for_servers: bool
    # The ledger's own tokens that it bears. They are checked again with each read and write.
    borne: tuple[Token, ...] = ()

    def admit(self, rule: Rule) -> None:
        if self.project is None:
            raise Forbidden("This needs a token that is scoped to a project.")
        if self.roles.isdisjoint(rule):
            raise Forbidden(f"This needs the role {rule[0]}.")


class Challenge(Unauthorized):
    """It says where to get a token."""

    def __init__(self, message: str, header: str) -> None:
        super().__init__(message)
        self.header = header


class Identity(Protocol):
    async def caller(self, scope: wire.Scope, token: str, service_token: str | None) -> Caller: ...


class PartitaTokens:
    """For a server without Keystone."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def caller(self, scope: wire.Scope, token: str, service_token: str | None) -> Caller:
        borne = [user := await self._found(token, "X-Auth-Token")]
        if service_token is not None:
            borne.append(await self._found(service_token, "X-Service-Token"))
            if borne[-1].role != "admin":
                raise Unauthorized("The token in X-Service-Token must have the role admin.")
        return Caller(
            user,
            frozenset([user.role]),
            user.project or DEFAULT_PROJECT,
            sees_all_projects=user.project is None,
            is_through_service=service_token is not None,
            # An admin could send its token twice, and OpenStack's client cannot.
            speaks_for_servers=borne[-1].role == "admin",
            borne=tuple(borne),
        )

    async def _found(self, token: str, header: str) -> Token:
        if not token.strip():
            raise Unauthorized(f"A Partita token is needed in the header {header}.")
        return await self._service.tokens.bearer(self._service.ledger, f"Bearer {token}")
