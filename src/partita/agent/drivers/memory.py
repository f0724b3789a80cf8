"""What the agent remembers of its cards: their ids and names, and each family's notes."""

import os
import re
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from partita.agent.drivers.interface import DriverError
from partita.agent.files import replace_file
from partita.agent.journal import read_state

T = TypeVar("T")

FILE_NAME = "cards.json"
_FORMAT = 1
_IF_LOST = "the agent then takes the ids of claimed cards from the ledger."
_SEEN_AT = "serial seen at"


class Known(Struct, omit_defaults=True):
    name: str
    kind: str
    # None once another card is there.
    place: str | None
    serial: str | None = None
    lasting: dict[str, Any] = {}
    this_boot: dict[str, Any] = {}


class _Content(Struct):
    format: int
    boot: str
    cards: dict[str, Known] = {}
    # Serial numbers that several cards have shown, and which therefore identify none.
    twins: list[str] = []
    # Until it has been compared with a ledger.
    is_new: bool = True


class Sighting(NamedTuple):
    kind: str
    # Only a card's own driver can read it, so a card that is with a VM has none.
    serial: str | None


def _pci_id(place: str) -> list[str]:
    return place.split("-")[:2]


class Memory:
    """Without `writable`, changes last only as long as this object."""

    def __init__(self, folder: Path, boot: str, *, writable: bool) -> None:
        self._path = folder / FILE_NAME
        self._writable = writable
        self.lock = threading.RLock()
        # Only root may read the agent's folder, and `discover` is for anyone.
        stored = (
            read_state(self._path, _Content, _FORMAT, _IF_LOST) if writable or os.access(self._path, os.R_OK) else None
        )
        self._content = stored or _Content(_FORMAT, boot)
        if self._content.boot != boot:
            self._content.boot = boot
            for known in self.cards.values():
                known.this_boot = {}
        self._saved = b""

    @property
    def cards(self) -> dict[str, Known]:
        return self._content.cards

    def save(self) -> None:
        with self.lock:
            content = msgspec.json.encode(self._content)
            if self._writable and content != self._saved:
                try:
                    replace_file(self._path, content)
                except OSError as error:
                    raise DriverError(f"cannot write {self._path}: {error.strerror}") from error
                self._saved = content

    def recall(self, serials: Mapping[str, str]) -> None:
        """If the state folder is new, the ledger still knows the ids of the cards that matter most."""
        with self.lock:
            if self._content.is_new:
                self._content.is_new = False
                if any(getattr(self.cards.get(device), "serial", None) != serial for device, serial in serials.items()):
                    # An id starts with the place where its card was first seen, which is the best guess.
                    self._content.cards = {
                        device: Known("", "", re.sub(r"-[0-9]+$", "", device), serial)
                        for device, serial in serials.items()
                    }

    def identify(self, seen: Mapping[str, Sighting]) -> dict[str, str]:
        """The id of the card at each place. A card is named for where it was first seen, and its serial number
        carries that id along when it moves."""
        with self.lock:
            self._note_twins(seen)
            unique = {place: s.serial for place, s in seen.items() if s.serial and s.serial not in self._content.twins}
            by_serial = {known.serial: name for name, known in self.cards.items() if known.serial}
            ids = {place: by_serial[serial] for place, serial in unique.items() if serial in by_serial}
            by_place = {known.place: name for name, known in self.cards.items() if name not in ids.values()}
            # Cards that have lost their place to one that moved. They have probably changed places with it.
            ousted = [by_place[place] for place in ids if place in by_place]
            for place, sighting in seen.items():
                if place not in ids:
                    name = by_place.get(place)
                    if name is None and place not in unique:
                        alike = (one for one in ousted if one not in ids.values() and _pci_id(one) == _pci_id(place))
                        name = next(alike, None)
                    if name is None or (place in unique and self.cards[name].serial):
                        name = self._add(place, sighting.kind)
                    ids[place] = name
            for name, known in self.cards.items():
                if known.place in ids and ids[known.place] != name:
                    known.place = None
            for place, name in ids.items():
                known, kind = self.cards[name], seen[place].kind
                known.place, known.serial = place, unique.get(place, known.serial)
                if place in unique:
                    known.this_boot[_SEEN_AT] = place
                if known.kind != kind:
                    known.kind, known.name = kind, self._free_name(kind)
            self.save()
            return ids

    def _note_twins(self, seen: Mapping[str, Sighting]) -> None:
        """A card that showed its number in this boot, and is still in its place, has it while it cannot show it."""
        shown = Counter(sighting.serial for sighting in seen.values())
        for known in self.cards.values():
            if (sighting := seen.get(str(known.this_boot.get(_SEEN_AT)))) and sighting.serial is None:
                shown[known.serial] += 1
        twins = self._content.twins = sorted({*self._content.twins, *(s for s, n in shown.items() if s and n > 1)})
        for known in self.cards.values():
            if known.serial in twins:
                known.serial = None

    def _add(self, place: str, kind: str) -> str:
        name = next(name for name in (f"{place}-{n}" if n > 1 else place for n in count(1)) if name not in self.cards)
        self.cards[name] = Known(self._free_name(kind), kind, place)
        return name

    def _free_name(self, kind: str) -> str:
        names = {known.name for known in self.cards.values()}
        return next(name for name in (f"{kind}-{n}" for n in count()) if name not in names)

    def kinds_by_place(self) -> dict[str, str]:
        with self.lock:
            return {known.place: known.kind for known in self.cards.values() if known.place}


class Notes:
    """What must be remembered of one card. A note is on disk when `put` returns, and goes with a reboot unless it is
    `lasting`. Values are whatever msgspec can encode."""

    def __init__(self, memory: Memory, device: str) -> None:
        self._memory = memory
        self._known = memory.cards[device]

    def _books(self) -> Sequence[dict[str, Any]]:
        return self._known.this_boot, self._known.lasting

    def get(self, key: str, kind: type[T]) -> T | None:
        with self._memory.lock:
            return next((msgspec.convert(book[key], kind) for book in self._books() if key in book), None)

    def put(self, key: str, value: object, *, lasting: bool = False) -> None:
        with self._memory.lock:
            self._books()[not lasting].pop(key, None)
            self._books()[lasting][key] = msgspec.json.decode(msgspec.json.encode(value))
            self._memory.save()

    def drop(self, key: str) -> None:
        with self._memory.lock:
            for book in self._books():
                book.pop(key, None)
            self._memory.save()
