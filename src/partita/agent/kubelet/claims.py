"""Preparing and unpreparing one ResourceClaim. The ledger keeps the state, so either may be repeated by any run."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import to_builtins

from partita.agent.cdi import CdiFolder
from partita.agent.drivers.interface import DriverError
from partita.agent.kubelet.messages import Claim, Device, Preparation, Unpreparation
from partita.api.kubelet import Prepared, ResourceClaimRef
from partita.client.errors import PartitaError, Refused
from partita.client.link import KubeletLink
from partita.core.errors import Invalid
from partita.formats.attach.naming import request_name
from partita.formats.typed import convert

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2

log = logging.getLogger(__name__)


class _NotYet(Exception):
    pass


class _Failed(Exception):
    """The kubelet shows the message in the pod's events, and asks again."""


class Preparer:
    def __init__(self, node: str, link: KubeletLink, cdi: CdiFolder) -> None:
        self._node = node
        self._link = link
        self._cdi = cdi

    async def prepare(self, claim: Claim, seconds: float) -> Preparation:
        try:
            return Preparation(await _within(seconds, "prepare", claim, self._prepare))
        except _Failed as error:
            return Preparation(error=str(error))

    async def unprepare(self, claim: Claim, seconds: float) -> Unpreparation:
        try:
            await _within(seconds, "unprepare", claim, lambda ref, _: self._link.unprepare(self._node, ref))
        except _Failed as error:
            return Unpreparation(str(error))
        return Unpreparation()

    async def _prepare(self, ref: ResourceClaimRef, seconds: float) -> list[Device]:
        # Half, so that its word on what is taking long comes back in time.
        prepared = await self._link.prepare(self._node, ref, round(seconds / 2, 3))
        if prepared.state != "ready":
            raise _NotYet(f"its claim is {prepared.state}: {prepared.cause or 'the devices are still being set up'}")
        requests: dict[str, list[str]] = {}
        devices = []
        for request, pool, name, grant in _uses(prepared):
            cdi_id = request_name(prepared.claim.project, prepared.claim.name, request)
            # A pod's status names a device by its CDI id, and is refused if it has one twice.
            devices.append(Device([request], pool, name, [] if request in requests else [cdi_id]))
            requests.setdefault(request, []).append(grant)
        # After a reboot the ledger may still say `ready` of what is no longer there.
        if not self._cdi.divide(prepared.claim, requests):
            raise _NotYet("the agent has not yet confirmed its devices")
        return devices


def _uses(prepared: Prepared) -> list[tuple[str, str, str, str]]:
    """A container names a request, and never the alternative that was chosen for it."""
    return [
        (request.partition("/")[0], device.pool, device.name, device.grant.id)
        for device in prepared.devices
        for request in device.requests
    ]


async def _within(
    seconds: float, doing: str, claim: Claim, attempt: Callable[[ResourceClaimRef, float], Awaitable[T]]
) -> T:
    """It keeps trying while that may help, since the kubelet's own retry is a minute away. Raises _Failed."""
    why, pause, clock = "the server has not answered", _FIRST_PAUSE, asyncio.get_running_loop().time
    deadline = clock() + seconds
    try:
        ref = convert(to_builtins(claim), ResourceClaimRef)
        async with asyncio.timeout_at(deadline):
            while True:
                try:
                    return await attempt(ref, max(0, deadline - clock()))
                except (PartitaError, _NotYet) as error:
                    if isinstance(error, Refused) and error.status < 500:
                        raise
                    why = str(error)
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
    except (Invalid, Refused, DriverError) as error:
        why = str(error)
    except TimeoutError:
        pass
    log.warning("cannot %s the ResourceClaim %r: %s", doing, f"{claim.namespace}/{claim.name}", why)
    raise _Failed(why)
