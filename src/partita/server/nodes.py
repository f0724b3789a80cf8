"""The server's side of the talk with agents: joins, reports and polls. Any replica may get any of them."""

import asyncio
import random
from collections.abc import Callable

from partita.api.agents import Poll, Wanted
from partita.core.changes import Context
from partita.core.devices import Node
from partita.core.errors import AgentRunning, Undecided
from partita.core.fleet import Fleet
from partita.core.messages import Join, Sender
from partita.core.reports import Retries, apply_report, is_news, is_outdated, note_sequence
from partita.core.sessions import check_sender, join
from partita.ledger.ledger import Ledger
from partita.server import views
from partita.server.liveness import Liveness
from partita.server.reporting import Received
from partita.server.settings import ServerSettings

_Command = Callable[[Fleet, Context], None]
# Makes a command check first that its sender may still speak.
Guard = Callable[[_Command], _Command]


def _unguarded(command: _Command) -> _Command:
    return command


def _agent_of(node: str) -> str:
    return f"agent of {node}"


class Nodes:
    def __init__(self, ledger: Ledger, settings: ServerSettings) -> None:
        self._ledger = ledger
        self._period = settings.poll_seconds
        self._retries = Retries(settings.build_attempts, settings.hold_back_seconds)
        self.liveness = Liveness(ledger, settings.silent_after_seconds)

    async def join(self, name: str, message: Join, guarded: Guard = _unguarded) -> Wanted:
        def command(fleet: Fleet, context: Context) -> None:
            try:
                join(fleet, context, name, message, self._ledger.revision)
            except AgentRunning:
                if self.liveness.is_vouched_for(fleet.nodes[name]):
                    raise
                raise Undecided(f"The server waits to hear whether another agent of {name} still runs.") from None
            self._hear(name)

        await self._ledger.write(_agent_of(name), guarded(command))
        fleet = await self._ledger.recent()
        return self._wanted(fleet, fleet.node(name), report=True)

    async def report(self, who: str, name: str, body: bytes, guarded: Guard = _unguarded) -> Wanted:
        ledger, received = self._ledger, Received(body)
        sender = received.sender

        def command(fleet: Fleet, context: Context) -> None:
            report = received.as_for(fleet, name)
            node = apply_report(fleet, context, name, report, ledger.revision, self._retries)
            self._hear(name)
            if not is_outdated(fleet, node, report):
                received.remember(fleet, node)

        fleet = await self._read_for(name, sender)
        report = received.as_for(fleet, name)
        if is_news(fleet, name, report, ledger.revision):
            # Also if it cannot be stored, since an agent does not poll until its report is answered.
            self._hear(name)
            await ledger.write(_agent_of(name) if sender else who, guarded(command))
        else:
            node = fleet.nodes[name]
            # At once, so that an older report that is still on its way cannot follow this one.
            note_sequence(node, report)
            if is_taken := not is_outdated(fleet, node, report):
                received.remember(fleet, node)
            is_known = self._hear(name)
            has_it_all = sender and is_taken and is_known and ledger.changed_at(name) <= sender.seen.number
            await self.liveness.keep_live(node)
            if sender and has_it_all:
                return Wanted(fleet.ledger_id, sender.seen.epoch, sender.seen.number, period=self._period)
        fleet = await ledger.recent()
        node = fleet.node(name)
        return self._wanted(fleet, node, report=is_outdated(fleet, node, report) or node.record.epoch != fleet.epoch)

    async def poll(self, name: str, poll: Poll) -> Wanted:
        """The heartbeat. It is answered when the agent has something to do, or after a jittered period."""
        ledger, seen, loop = self._ledger, poll.sender.seen, asyncio.get_running_loop()
        deadline = loop.time() + self._period * random.uniform(0.75, 1)
        fleet = await self._read_for(name, poll.sender)
        check_sender(fleet, name, poll.sender)
        digest_differs = poll.digest is None or poll.digest != fleet.nodes[name].record.digest
        is_known = self._hear(name)
        await self.liveness.keep_live(fleet.nodes[name])
        # The report with that digest may have gone to another replica a moment ago.
        if digest_differs and ledger.shared:
            digest_differs = poll.digest is None or poll.digest != (await ledger.read()).node(name).record.digest
        while True:
            fleet = await ledger.recent()
            check_sender(fleet, name, poll.sender)
            node = fleet.nodes[name]
            in_epoch = seen.epoch == node.record.epoch == fleet.epoch
            report = digest_differs or not in_epoch or seen.is_after(fleet.epoch, ledger.revision)
            if report or not is_known or ledger.wanted_at(name) > seen.number:
                return self._wanted(fleet, node, report)
            if ledger.nodes.closed or (left := deadline - loop.time()) <= 0:
                return Wanted(fleet.ledger_id, fleet.epoch, seen.number, period=self._period)
            # Not held while it waits, since a reload replaces it.
            del fleet, node
            await ledger.nodes.wait(name, left)

    def _hear(self, name: str) -> bool:
        if not (is_known := self.liveness.hear(name)):
            # The number of a wanted state that another server gave may be from before a restore.
            self._ledger.want_again(name)
        return is_known

    async def _read_for(self, name: str, sender: Sender | None) -> Fleet:
        """An agent says what it has seen, so a replica that is that far needs no word with the store."""
        fleet = await self._ledger.recent()
        binding = node.record.binding if (node := fleet.nodes.get(name)) else None
        is_its = sender and binding and binding.session == sender.session and sender.seen.ledger == fleet.ledger_id
        if is_its and sender and not sender.seen.is_after(fleet.epoch, self._ledger.revision):
            return fleet
        return await self._ledger.read()

    def _wanted(self, fleet: Fleet, node: Node, report: bool) -> Wanted:
        grants = tuple([views.wanted_grant(fleet, grant) for grant in node.grants.values()])
        return Wanted(fleet.ledger_id, fleet.epoch, self._ledger.revision, grants, report, self._period)
