"""A light agent: the real messages with no hardware, journal or retries, so that one process can be thousands."""

import hashlib
import uuid
from collections.abc import Callable
from typing import NoReturn

from msgspec import json

from partita.api.agents import Poll, Wanted, WantedGrant
from partita.core.messages import GrantStatus, Join, Report, Seen, Sender
from rig.fleet import Devices
from rig.load import Link, request

_WANTED = json.Decoder(Wanted)


class LightAgent:
    def __init__(self, node: str, devices: Devices) -> None:
        self.node = node
        self.grants: tuple[WantedGrant, ...] = ()
        self._seen: Seen | None = None
        self._run = self._sequence = 0
        self.find(devices)

    def find(self, devices: Devices) -> None:
        self.devices, self._digest = devices, hashlib.sha256(json.encode(devices)).hexdigest()[:32]

    async def start(self, link: Link) -> None:
        """Or start again, on the same journal."""
        self._run, self._sequence, self._session = self._run + 1, 0, str(uuid.uuid4())
        machine, boot, journal = (str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{n}.{self.node}")) for n in range(3))
        join = Join(machine, boot, journal, self._run, self._session, self._seen)
        await self.ask(link, request("POST", f"/v1/nodes/{self.node}/join", join))
        await self.ask(link, self.report(self.statuses()))

    def report(self, statuses: tuple[GrantStatus, ...] = ()) -> bytes:
        self._sequence += 1
        return request("PUT", f"/v1/nodes/{self.node}", Report(self.devices, statuses, self._sender(), self._digest))

    def poll(self) -> bytes:
        return request("POST", f"/v1/nodes/{self.node}/poll", Poll(self._sender(), self._digest))

    async def ask(self, link: Link, message: bytes) -> Wanted:
        wanted = _WANTED.decode((await link.ask(message)).body)
        if wanted.grants is not None and not (self._seen and self._seen.is_after(wanted.epoch, wanted.number)):
            self._seen, self.grants = Seen(wanted.ledger, wanted.epoch, wanted.number), wanted.grants
        return wanted

    async def serve(self, link: Link, woken: Callable[["LightAgent"], object] = lambda _: None) -> NoReturn:
        """Polls, and confirms each build and removal."""
        while True:
            wanted = await self.ask(link, self.poll())
            woken(self)
            while (statuses := self.statuses()) or wanted.report:
                wanted = await self.ask(link, self.report(statuses))

    def statuses(self) -> tuple[GrantStatus, ...]:
        """All that is wanted of it, done at once."""
        return tuple(_done(grant) for grant in self.grants if grant.releasing or not grant.confirmed)

    def _sender(self) -> Sender:
        assert self._seen is not None
        return Sender(self._session, self._seen, self._sequence)


def _done(wanted: WantedGrant) -> GrantStatus:
    grant = wanted.order.grant
    if wanted.releasing:
        return GrantStatus(grant, "released")
    return GrantStatus(grant, "ready", {"type": "mig", "uuid": f"MIG-{grant}"}, f"MIG-{grant}")
