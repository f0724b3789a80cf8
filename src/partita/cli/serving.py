"""Puts a server together from its settings, for `serve` and `demo`."""

import gc
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from partita.cli.failure import Failure, Usage
from partita.cli.running import given, settings_from
from partita.client.connection import Connection, announced
from partita.core.sessions import new_epoch
from partita.ledger.ledger import Ledger
from partita.ledger.store.database import StoreError
from partita.ledger.store.opening import opened
from partita.ledger.store.sqlite import FILE_NAME, Sqlite
from partita.ledger.store.store import Store
from partita.server.auth import TOKEN_FILE, Tokens, stored_admin_token
from partita.server.hosting import hosted, listen, local_url
from partita.server.service import Service
from partita.server.settings import ServerSettings, checked

log = logging.getLogger(__name__)


class Serving(NamedTuple):
    service: Service
    connection: Connection
    database: str
    # For the files that this server keeps: beside a ledger that is a file.
    folder: Path
    # Where the admin token is, in words.
    token_source: str


def server_settings(
    file: Path | None, data: Path | None, db: str | None, host: str | None, port: int | None
) -> ServerSettings:
    if data and db:
        raise Usage("give --data or --db, not both")
    # Either flag replaces whichever of the two the file has.
    store = {"data": data and str(data), "db": db} if data or db else {}
    return settings_from(file, ServerSettings, checked, given(host=host, port=port) | store)


@asynccontextmanager
async def serving(
    settings: ServerSettings, default_data: Path, *, share_token: bool, restored: bool = False
) -> AsyncIterator[Serving]:
    """`share_token` hands even a token from the environment to this user's other terminals."""
    token = os.environ.get("PARTITA_ADMIN_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise Failure("PARTITA_ADMIN_TOKEN may have only printable ASCII characters, since it travels in a header")
    # A full collection walks the whole fleet. This makes them rare, and freezing what is loaded makes them short.
    gc.set_threshold(20_000)
    async with AsyncExitStack() as stack:
        try:
            # The port first, so that a busy one leaves no files behind.
            listener = stack.enter_context(listen(settings.host, settings.port))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise Failure(
                f"cannot listen on {settings.host}:{settings.port}: {cause}. Choose another with --port or --host."
            ) from None
        try:
            where = settings.db or Path(settings.data or default_data) / FILE_NAME
            database = stack.enter_context(opened(where, settings.lock_seconds))
            folder = database.path.parent if isinstance(database, Sqlite) else default_data
            ledger = Ledger(Store(database), settings.lock_seconds)
            gc.freeze()
            stack.push_async_callback(ledger.close)
            source = "PARTITA_ADMIN_TOKEN"
            if not token:
                source, share_token = str(folder / TOKEN_FILE), True
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                token = stored_admin_token(Path(source))
            if restored:
                await ledger.write(
                    "operator", lambda fleet, context: new_epoch(fleet, context, "started with --restored")
                )
            service = Service(ledger, settings, Tokens(token))
            for name, bitstream in (await ledger.read()).bitstreams.items():
                if bitstream.file and not service.trusted.trusts(bitstream.file.signer):
                    log.warning("no trusted key has signed the bitstream %s, so programming it will fail", name)
            await stack.enter_async_context(hosted(service, listener))
        except (StoreError, OSError) as error:
            raise Failure(str(error)) from None

        url = local_url(listener)
        try:
            stack.enter_context(announced(Connection(url, token if share_token else None)))
        except OSError as error:
            log.warning("other terminals will need PARTITA_SERVER and PARTITA_TOKEN: %s", error)
        yield Serving(service, Connection(url, token), database.name, folder, source)
