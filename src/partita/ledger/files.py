"""Bitstreams' bytes.

A file is written before its entry in the catalogue and deleted after it, so no entry ever lacks its file. It goes in
parts, each a transaction of its own, so that claims are committed in between. Meanwhile the replica's lease names the
file, or a change through another replica would sweep it away.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TypeVar

from partita.core.changes import Context
from partita.core.fleet import Fleet
from partita.core.replicas import check_upload, note_upload
from partita.ledger.ledger import Ledger
from partita.ledger.store.database import StoreError
from partita.ledger.store.store import Store

T = TypeVar("T")

PART_BYTES = 2 * 2**20


def _checksums(fleet: Fleet) -> set[str]:
    return {bitstream.file.checksum for bitstream in fleet.bitstreams.values() if bitstream.file}


def _put(checksum: str, part: int, content: bytes, _: Fleet, store: Store) -> None:
    store.put_part(checksum, part, content)


def _sweep(fleet: Fleet, store: Store) -> None:
    store.keep_files(_checksums(fleet) | {lease.upload for lease in fleet.replicas.values() if lease.upload})


class Files:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # A lease names one file.
        self._turn = asyncio.Lock()

    async def change(
        self, who: str, command: Callable[[Fleet, Context], T], checksum: str = "", content: bytes = b""
    ) -> T:
        """`Ledger.write`, for a command that enters this file in the catalogue, or takes any out."""
        ledger = self._ledger

        def enter(fleet: Fleet, context: Context) -> T:
            check_upload(fleet, context, checksum)
            return command(fleet, context)

        async with self._turn:
            try:
                await ledger.write(who, partial(note_upload, checksum=checksum))
                if checksum not in _checksums(await ledger.recent()):
                    for part, at in enumerate(range(0, len(content), PART_BYTES)):
                        await ledger.aside(partial(_put, checksum, part, content[at : at + PART_BYTES]))
                return await ledger.write(who, enter)
            finally:
                # What a failure here or a crash leaves goes with the next change.
                with suppress(StoreError):
                    await ledger.write(who, partial(note_upload, checksum=""))
                    await ledger.aside(_sweep)

    async def read(self, checksum: str) -> AsyncIterator[bytes]:
        """It ends early if the file is deleted meanwhile."""
        for part in count():
            if (content := await self._ledger.file_part(checksum, part)) is None:
                return
            yield content
