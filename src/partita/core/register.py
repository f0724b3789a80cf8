"""Named records that are stored with the fleet, and that the allocator never looks at."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from sortedcontainers import SortedDict

T = TypeVar("T")


class Register(Mapping[str, T]):
    """In the order of their names. A record is replaced, and never changed in place."""

    def __init__(self, kind: type[T], changed: Callable[[str], None]) -> None:
        self.kind = kind
        self._changed = changed
        self._records: SortedDict[str, T] = SortedDict()

    def __getitem__(self, name: str) -> T:
        return self._records[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def after(self, name: str) -> Iterator[tuple[str, T]]:
        return ((later, self._records[later]) for later in self._records.irange(name, inclusive=(False, True)))

    def put(self, name: str, record: T | None) -> None:
        """None deletes it."""
        if record is None:
            self._records.pop(name, None)
        else:
            self._records[name] = record
        self._changed(name)
