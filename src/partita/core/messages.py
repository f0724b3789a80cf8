"""What an agent sends. docs/agent.md gives the rules that these messages serve."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from partita.core.inventory import DeviceReport
from partita.core.names import Text, Word

Number = Annotated[int, Meta(ge=0, le=2**53)]
# `Attach` as it may come in. A ledger from an earlier release can hold longer lists.
NewAttach = Annotated[dict[Word, Text | int | bool | Annotated[list[Text], Meta(max_length=1024)]], Meta(max_length=32)]


class Seen(Struct, frozen=True, forbid_unknown_fields=True):
    """The newest wanted state that the agent has, and whose it is."""

    ledger: Word
    epoch: Number
    number: Number

    def is_after(self, epoch: int, number: int) -> bool:
        return (self.epoch, self.number) > (epoch, number)


class Join(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    machine: Word
    boot: Word
    # The journal's id, how often an agent has started on it, and a random id for this start.
    agent: Word
    run: Number
    session: Word
    seen: Seen | None = None


class Sender(Struct, frozen=True, forbid_unknown_fields=True):
    session: Word
    seen: Seen
    sequence: Number = 0


class GrantStatus(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Sent only while it differs from what the wanted state says of the grant.

    `building`: what was ready is no longer there. `trouble`: it cannot be built, or was changed from outside.
    `blocked`: it cannot be removed yet.
    """

    grant: Word
    status: Literal["building", "ready", "trouble", "blocked", "released"]
    attach: NewAttach | None = None
    handle: Text | None = None
    cause: Text | None = None
    # With `trouble`: the fault is the bitstream's, so the device is not to blame and no other would do better.
    bad_image: bool = False


Statuses = Annotated[tuple[GrantStatus, ...], Meta(max_length=65_536)]


class Report(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A node's whole device list. Without `sender` it comes from a script, and stands until an agent's next."""

    devices: Annotated[tuple[DeviceReport, ...], Meta(max_length=1024)]
    grants: Statuses = ()
    sender: Sender | None = None
    digest: Word | None = None


class Relisted(Struct, frozen=True, forbid_unknown_fields=True):
    """A report whose devices are known to be those that the ledger has, and so are left undecoded."""

    devices: Raw
    grants: Statuses = ()
    sender: Sender | None = None
    digest: Word | None = None
