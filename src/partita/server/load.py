"""How much a server takes on at once. Past that it says so quickly, and does not queue."""

import asyncio

from partita.core.access import Token
from partita.core.errors import Overloaded
from partita.server.settings import ServerSettings

MOST_BODY_BYTES = 512 * 2**20
# The number of requests bounds the memory that smaller bodies take.
_LARGE_BODY = 64 * 2**10
# An upload is held in memory, so any more wait before theirs is read.
_UPLOADS = 2
# Unless it is an admin's, so that one client in a loop leaves room for the others.
_SHARE_OF_A_TOKEN = 0.25


class Room:
    def __init__(self, most: int, what: str) -> None:
        self._most, self._what = most, what
        self._most_of_one = max(1, int(most * _SHARE_OF_A_TOKEN))
        self.taken = 0
        self._by_token: dict[str, int] = {}

    def take(self, token: Token, amount: int = 1) -> None:
        if self.taken + amount > self._most:
            raise Overloaded(f"The server is at its limit of {self._most:,} {self._what}. Try again soon.")
        if token.role != "admin":
            if (its := self._by_token.get(token.name, 0) + amount) > self._most_of_one:
                raise Overloaded(f"This token is at its limit of {self._most_of_one:,} {self._what}. Try again soon.")
            self._by_token[token.name] = its
        self.taken += amount

    def give(self, token: Token, amount: int = 1) -> None:
        self.taken -= amount
        if token.role != "admin" and (its := self._by_token.pop(token.name, 0) - amount):
            self._by_token[token.name] = its


class Share:
    """What one request holds."""

    __slots__ = ("_bodies", "_bytes", "_room", "_token")

    def __init__(self, token: Token, room: Room, bodies: Room) -> None:
        self._token, self._room, self._bodies, self._bytes = token, room, bodies, 0

    def __enter__(self) -> "Share":
        self._room.take(self._token)
        return self

    def hold_body(self, size: int) -> None:
        if size > _LARGE_BODY:
            self._bodies.take(self._token, size - self._bytes)
            self._bytes = size

    def __exit__(self, *_: object) -> None:
        self._room.give(self._token)
        if self._bytes:
            self._bodies.give(self._token, self._bytes)


class Load:
    """Agents have a room of their own, since a crowd of users must not make nodes fall silent."""

    def __init__(self, settings: ServerSettings) -> None:
        self.requests = Room(settings.most_requests, "requests in progress")
        self.waiting = Room(settings.most_waiting, "waiting requests")
        self.agents = Room(settings.most_agents * 2, "polls and reports")
        self.bodies = Room(MOST_BODY_BYTES, "bytes of large bodies")
        self.uploads = asyncio.Semaphore(_UPLOADS)
