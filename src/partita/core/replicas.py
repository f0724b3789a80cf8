"""What replicas share besides the ledger: which nodes each of them hears, and a lease. None of it has a revision.

A node is live while any replica hears it. A replica has a lease for as long as any node names it, so that the others
can clear up after it.
"""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from partita.core.changes import Context
from partita.core.devices import Lease, Node
from partita.core.errors import Interrupted
from partita.core.fleet import Fleet

# The one server of a database that is not shared. It is the same after a restart.
LOCAL = "local"


def hear(fleet: Fleet, context: Context, node: Node) -> None:
    if context.replica not in node.record.hearers:
        if context.replica not in fleet.replicas:
            renew(fleet, context)
        fleet.set_hearers(node, (*node.record.hearers, context.replica))


def stop_hearing(fleet: Fleet, replicas: Collection[str], names: Iterable[str]) -> None:
    for node in filter(None, map(fleet.nodes.get, names)):
        fleet.set_hearers(node, tuple(one for one in node.record.hearers if one not in replicas))


def heard_by(fleet: Fleet, replica: str) -> list[str]:
    return [name for name, node in fleet.nodes.items() if replica in node.record.hearers]


def renew(fleet: Fleet, context: Context) -> None:
    fleet.replicas.put(context.replica, replace(fleet.replicas.get(context.replica, Lease()), renewal=context.new_id()))


def note_upload(fleet: Fleet, context: Context, checksum: str) -> None:
    fleet.replicas.put(context.replica, Lease(context.new_id(), checksum))


def check_upload(fleet: Fleet, context: Context, checksum: str) -> None:
    if fleet.replicas.get(context.replica, Lease()).upload != checksum:
        raise Interrupted("This server lost its lease during the upload, and with it the file. Send it again.")
