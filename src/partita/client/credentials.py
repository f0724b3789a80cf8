"""The token that an agent sends, and how it comes by another once that is refused."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Protocol

from partita.api.tokens import hashed, name_in, new_token
from partita.client.errors import PartitaError, Refused
from partita.client.private import read_token, write_private
from partita.core.access import Enrolment, Revoked, agent_token_name

TOKEN_FILE = "token"

# Given the node and a join token.
Enrol = Callable[[str, str, Enrolment], Awaitable[None]]


class Credentials(Protocol):
    token: str | None
    # Whether a refusal is worth waiting out even if the server has never taken the token.
    is_patient: bool

    async def renew(self, enrol: Enrol) -> None:
        """The server has refused the token. Raises PartitaError to say why there is no other."""


class GivenToken:
    """An operator's. If it is from a file, that can be replaced under a running agent."""

    is_patient = False

    def __init__(self, token: str | None, file: Path | None = None) -> None:
        self.token, self._file = token, file

    async def renew(self, enrol: Enrol) -> None:
        if self._file:
            self.token = read_token(self._file)


class OwnToken:
    """Made by the agent and stored before the server hears of it, so no crash or lost reply can lose it."""

    is_patient = True

    def __init__(self, node: str, folder: Path, join_token: Callable[[], str | None]) -> None:
        self._node, self._file, self._join_token = node, folder / TOKEN_FILE, join_token
        if not self._file.exists():
            self._make()
        self.token: str | None = read_token(self._file)
        if name_in(self.token) != agent_token_name(node):
            raise PartitaError(f"{self._file} is not a token of the node {node}. Remove it to enrol under this name.")

    def _make(self) -> None:
        token = new_token(agent_token_name(self._node))
        write_private(self._file, f"{token}\n".encode())
        self.token = token

    async def renew(self, enrol: Enrol) -> None:
        if not (join_token := self._join_token()):
            raise PartitaError("The server refuses this agent's token, and it has no join token to enrol with.")
        try:
            await enrol(self._node, join_token, Enrolment(hashed(self.token or "")))
        except Refused as error:
            if error.code != Revoked.code:
                raise
            # Only now: an earlier enrolment with the old one can no longer be on its way to success.
            self._make()
            await enrol(self._node, join_token, Enrolment(hashed(self.token or "")))
