"""What the agent means to build and has built. It is written before the hardware is touched."""

import uuid
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from partita.agent.files import replace_file
from partita.api.agents import Order
from partita.core.messages import Seen
from partita.formats.typed import tidy

T = TypeVar("T")

FILE_NAME = "journal.json"
_FORMAT = 1
_IF_LOST = "the agent then adopts the partitions whose handles the ledger has."


class JournalError(Exception):
    pass


class Entry(Struct, frozen=True, omit_defaults=True):
    order: Order
    # None until the driver has named it.
    handle: str | None = None


class _Content(Struct):
    format: int
    agent: str
    boot: str
    run: int = 0
    seen: Seen | None = None
    entries: dict[str, Entry] = {}


class _Format(Struct):
    format: int


def read_state(path: Path, kind: type[T], format: int, advice: str) -> T | None:
    """None if there is no such file. `advice` says what follows from moving a damaged one away."""
    try:
        content = path.read_bytes()
        if (found := msgspec.json.decode(content, type=_Format).format) != format:
            raise JournalError(f"{path} has format {found}; is it from a newer version?")
        return msgspec.json.decode(content, type=kind)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise JournalError(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise JournalError(f"{path} is damaged ({tidy(error)}). Move it away: {advice}") from error


class Journal:
    """Opening it starts a new run. The caller makes sure that no other agent has it open.

    `durable=False` skips the fsync, for hardware that would not outlive this machine's power either.
    """

    def __init__(self, folder: Path, boot: str, *, durable: bool = True) -> None:
        self._path = folder / FILE_NAME
        self._durable = durable
        self._content = read_state(self._path, _Content, _FORMAT, _IF_LOST) or _Content(
            _FORMAT, str(uuid.uuid4()), boot
        )
        self._content.run += 1
        if self._content.boot != boot:
            # Handles are reused from boot to boot, so those of an earlier one prove nothing.
            self._content.boot, self._content.entries = boot, {}
        self.save()

    @property
    def agent(self) -> str:
        return self._content.agent

    @property
    def boot(self) -> str:
        return self._content.boot

    @property
    def run(self) -> int:
        return self._content.run

    @property
    def seen(self) -> Seen | None:
        return self._content.seen

    def see(self, seen: Seen | None) -> None:
        """A new ledger or epoch is saved at once. A new number is saved with the first thing done about it."""
        old, self._content.seen = self._content.seen, seen
        if old is None or seen is None or (old.ledger, old.epoch) != (seen.ledger, seen.epoch):
            self.save()

    def get(self, grant: str) -> Entry | None:
        return self._content.entries.get(grant)

    def on(self, device: str) -> list[Entry]:
        return [entry for entry in self._content.entries.values() if entry.order.device == device]

    def put(self, entry: Entry) -> None:
        self._content.entries[entry.order.grant] = entry
        self.save()

    def drop(self, grant: str) -> None:
        if self._content.entries.pop(grant, None):
            self.save()

    def save(self) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(self._path, msgspec.json.encode(self._content), durable=self._durable)
        except OSError as error:
            raise JournalError(f"cannot write the journal {self._path}: {error.strerror}") from error
