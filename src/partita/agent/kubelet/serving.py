"""The plugin's one socket, in the folder that the kubelet watches, and the gRPC services on it."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import grpc
from msgspec import Struct

from partita.agent.drivers.interface import DriverError
from partita.agent.kubelet import messages as m
from partita.agent.kubelet.claims import Preparer
from partita.agent.kubelet.health import Health
from partita.agent.kubelet.wire import decode, encode
from partita.api.kubelet import DRIVER

CHECK_SECONDS = 2.0
# The kubelet's deadline, and the part of it after which the plugin answers with what it has.
_DEADLINE, _SHARE = 45, 0.9
_LONGEST_PATH = 107

log = logging.getLogger(__name__)


class Plugin:
    def __init__(self, kubelet: Path, preparer: Preparer, health: Health) -> None:
        self._socket = kubelet.absolute() / "plugins_registry" / f"{DRIVER}-reg.sock"
        self._preparer = preparer
        self._health = health

    async def run(self) -> NoReturn:
        """A kubelet that starts finds the socket by itself. Raises DriverError if it cannot listen at the start."""
        if len(os.fsencode(self._socket)) > _LONGEST_PATH:
            raise DriverError(f"cannot listen at {self._socket}: a socket's path has at most {_LONGEST_PATH} bytes")
        server = await self._listen()
        while True:
            try:
                ours = _identity(self._socket)
                while _identity(self._socket) == ours is not None:  # noqa: ASYNC110
                    await asyncio.sleep(CHECK_SECONDS)
            finally:
                await server.stop(None)
            log.warning("%s was removed, and is made again", self._socket)
            server = await self._listen_again()

    async def _listen_again(self) -> grpc.aio.Server:
        """The node's other claims still need their agent."""
        said = ""
        while True:
            try:
                return await self._listen()
            except DriverError as error:
                if str(error) != said:
                    log.warning("%s; the agent keeps trying", said := str(error))
            await asyncio.sleep(CHECK_SECONDS)

    async def _listen(self) -> grpc.aio.Server:
        if await _answers(self._socket):
            raise DriverError(f"another agent serves the kubelet at {self._socket}")
        server = grpc.aio.server(handlers=self._services())
        try:
            self._socket.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
            # The kubelet takes notice only of a new file.
            self._socket.unlink(missing_ok=True)
            server.add_insecure_port(f"unix:{self._socket}")
            self._socket.chmod(0o600)
        except (OSError, RuntimeError) as error:
            why = error.strerror if isinstance(error, OSError) else "no socket can be made there"
            raise DriverError(f"cannot listen at {self._socket}: {why}") from None
        await server.start()
        log.info("waiting for the kubelet at %s", self._socket)
        return server

    def _services(self) -> list[grpc.GenericRpcHandler]:
        unary = partial(_method, grpc.unary_unary_rpc_method_handler)
        services = {
            m.REGISTRATION: {
                "GetInfo": unary(self._info, m.Empty),
                "NotifyRegistrationStatus": unary(self._registered, m.RegistrationStatus),
            },
            m.DRA: {
                "NodePrepareResources": unary(self._prepare, m.Claims),
                "NodeUnprepareResources": unary(self._unprepare, m.Claims),
            },
            m.HEALTH: {"NodeWatchResources": _method(grpc.unary_stream_rpc_method_handler, self._watch, m.Empty)},
        }
        return [grpc.method_handlers_generic_handler(name, methods) for name, methods in services.items()]

    async def _info(self, *_: object) -> m.PluginInfo:
        return m.PluginInfo("DRAPlugin", DRIVER, ["v1.DRAPlugin", m.HEALTH])

    async def _registered(self, status: m.RegistrationStatus, _: object) -> m.Empty:
        if status.registered:
            log.info("the kubelet has registered the plugin %s", DRIVER)
        else:
            log.warning("the kubelet has refused the plugin %s: %s", DRIVER, status.error)
        return m.Empty()

    async def _prepare(self, request: m.Claims, context: Any) -> m.Preparations:
        async def one(claim: m.Claim) -> m.PreparationEntry:
            outcome = await self._preparer.prepare(claim, _seconds(context))
            for device in outcome.devices:
                self._health.prepared(device.name)
            return m.PreparationEntry(claim.uid, outcome)

        return m.Preparations(await asyncio.gather(*map(one, request.claims)))

    async def _unprepare(self, request: m.Claims, context: Any) -> m.Unpreparations:
        async def one(claim: m.Claim) -> m.UnpreparationEntry:
            return m.UnpreparationEntry(claim.uid, await self._preparer.unprepare(claim, _seconds(context)))

        return m.Unpreparations(await asyncio.gather(*map(one, request.claims)))

    async def _watch(self, *_: object) -> AsyncIterator[m.Healths]:
        async for message in self._health.watch():
            yield message


def _method(kind: Callable[..., Any], handler: Callable[..., Any], request: type[Struct]) -> Any:
    return kind(handler, partial(decode, request), encode)


def _seconds(context: Any) -> float:
    return float(_SHARE * min(_DEADLINE, context.time_remaining() or _DEADLINE))


def _identity(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


async def _answers(path: Path) -> bool:
    try:
        _, writer = await asyncio.open_unix_connection(path)
    except OSError:
        return False
    writer.close()
    return True
