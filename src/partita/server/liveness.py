"""Who has gone silent: nodes that this replica no longer hears, and replicas that no longer renew their lease.

No clocks are compared between machines. Each replica counts only the time in which it was running and could reach the
store, so a restart, a freeze or an outage of the database marks nobody.
"""

from functools import partial

from partita.core import replicas
from partita.core.changes import Context
from partita.core.devices import Node
from partita.core.fleet import Fleet
from partita.ledger.ledger import Ledger

SERVER = "server"
# A whole fleet that falls silent is marked in many commands, so that claims go on in between.
_NODES_AT_A_TIME = 500
_RENEWALS_IN_A_PERIOD = 6


class Liveness:
    def __init__(self, ledger: Ledger, silent_after: float) -> None:
        self._ledger = ledger
        self._silent_after = silent_after
        self._renew_every = silent_after / _RENEWALS_IN_A_PERIOD
        self.tick_seconds = min(1, self._renew_every)
        self._clock = 0.0
        self._renewed = 0.0
        # When each node was last heard here, longest ago first.
        self._heard: dict[str, float] = {}
        # Those that count as heard only because they did when this server last ran.
        self._assumed: set[str] = set()
        self._assume(ledger.peek())
        # Of each other replica: its last renewal, when that was first seen, and whether an earlier one was.
        self._leases: dict[str, tuple[str, float, bool]] = {}

    def _assume(self, fleet: Fleet) -> None:
        """At the start and after each reload, since the store may have been put back to an earlier state."""
        self._reloads = self._ledger.reloads
        for name in replicas.heard_by(fleet, self._ledger.replica):
            self._heard.setdefault(name, self._clock)
        self._assumed.update(self._heard)

    def hear(self, name: str) -> bool:
        """False if this is the first word of the node in a while."""
        is_known = self._heard.pop(name, None) is not None and name not in self._assumed
        self._assumed.discard(name)
        self._heard[name] = self._clock
        return is_known

    async def keep_live(self, node: Node) -> None:
        name = node.name
        if self._ledger.replica not in node.record.hearers:
            await self._ledger.write(SERVER, lambda fleet, context: replicas.hear(fleet, context, fleet.node(name)))

    def is_vouched_for(self, node: Node) -> bool:
        """Whether a replica that is known to be running has heard it."""
        if self._ledger.replica in node.record.hearers and node.name not in self._assumed:
            return True
        leases = filter(None, map(self._leases.get, node.record.hearers))
        return any(has_renewed and self._clock - seen <= 2 * self._renew_every for _, seen, has_renewed in leases)

    async def tick(self, elapsed: float) -> None:
        """After a read of the store that has succeeded."""
        if self._reloads != self._ledger.reloads:
            self._assume(await self._ledger.recent())
        now = self._clock + min(elapsed, 2 * self.tick_seconds)
        if self._ledger.shared and now - self._renewed >= self._renew_every:
            await self._ledger.write(SERVER, replicas.renew)
            self._renewed = now
        # Only now: while this replica cannot renew its lease, nor can the others.
        self._clock = now
        # A node may have been heard at the very end of its tick.
        since = self._clock - self._silent_after - self.tick_seconds
        while overdue := self._overdue(since):
            await self._ledger.write(SERVER, partial(self._silence, overdue, since))
            for name in overdue:
                if self._heard[name] < since:
                    del self._heard[name]
                    self._assumed.discard(name)
        for replica, renewal in self._lapsed(await self._ledger.recent(), since - self._renew_every):
            await self._clear_up(replica, renewal)

    def _overdue(self, since: float) -> list[str]:
        overdue: list[str] = []
        for name, heard in self._heard.items():
            if heard >= since or len(overdue) == _NODES_AT_A_TIME:
                break
            overdue.append(name)
        return overdue

    def _silence(self, names: list[str], since: float, fleet: Fleet, context: Context) -> None:
        replicas.stop_hearing(fleet, [context.replica], (name for name in names if self._heard[name] < since))

    def _lapsed(self, fleet: Fleet, since: float) -> list[tuple[str, str]]:
        known, self._leases = self._leases, {}
        for replica, lease in fleet.replicas.items():
            if replica != self._ledger.replica:
                old = known.get(replica)
                self._leases[replica] = (
                    old if old and old[0] == lease.renewal else (lease.renewal, self._clock, bool(old))
                )
        return [(replica, renewal) for replica, (renewal, seen, _) in self._leases.items() if seen < since]

    async def _clear_up(self, replica: str, renewal: str) -> None:
        """Its agents have had a whole period to reach another. If it comes back meanwhile, the rest are left."""

        def command(names: list[str], fleet: Fleet, _: Context) -> None:
            if (lease := fleet.replicas.get(replica)) and lease.renewal == renewal:
                replicas.stop_hearing(fleet, [replica], names)
                if not names and not replicas.heard_by(fleet, replica):
                    fleet.replicas.put(replica, None)

        names = replicas.heard_by(await self._ledger.recent(), replica)
        for at in range(0, len(names), _NODES_AT_A_TIME):
            await self._ledger.write(SERVER, partial(command, names[at : at + _NODES_AT_A_TIME]))
        await self._ledger.write(SERVER, partial(command, []))
