"""What a server does by the clock. Every replica does all of it."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import NoReturn

from partita.core.lifecycle import end_hold_backs
from partita.ledger.ledger import Ledger
from partita.ledger.store.database import StoreError
from partita.server.liveness import SERVER, Liveness
from partita.server.settings import ServerSettings

_EVENTS_AT_A_TIME = 2000
_DAY = 86400

log = logging.getLogger(__name__)


async def keep_up(ledger: Ledger, liveness: Liveness, settings: ServerSettings) -> None:
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(ledger.follow())
        tasks.create_task(_keep_time(ledger, liveness))
        if settings.history_days is not None:
            tasks.create_task(_keep_trimming(ledger, settings.history_days * _DAY))


async def _keep_time(ledger: Ledger, liveness: Liveness) -> NoReturn:
    loop = asyncio.get_running_loop()
    last = loop.time()
    while True:
        await asyncio.sleep(liveness.tick_seconds)
        elapsed = loop.time() - last
        last += elapsed
        try:
            fleet = await ledger.read()
            if any(device.held_back and device.held_back.until <= time.time() for device in fleet.held_back):
                await ledger.write(SERVER, end_hold_backs)
            await liveness.tick(elapsed)
        except StoreError:
            # The ledger has logged it, and the next round tries again.
            continue
        except Exception:
            log.exception("the server's upkeep failed, and is tried again")


async def _keep_trimming(ledger: Ledger, seconds: float) -> NoReturn:
    while True:
        with suppress(StoreError):
            while await ledger.aside(lambda _, store: store.trim_history(time.time() - seconds, _EVENTS_AT_A_TIME)):
                pass
        await asyncio.sleep(min(60, max(0.1, seconds / 10)))
