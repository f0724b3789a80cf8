"""`partita serve`."""

import asyncio
import os
from pathlib import Path

from partita.cli.terminal import show


def serve(
    *,
    data: Path | None = None,
    db: str | None = None,
    host: str | None = None,
    port: int | None = None,
    settings: Path | None = None,
    restored: bool = False,
) -> None:
    """Run the server.

    It takes PARTITA_ADMIN_TOKEN as the admin token. Without that, it makes one and says where it is.

    Parameters
    ----------
    data
        The folder for the ledger. By default ~/.local/share/partita.
    db
        The ledger as a URL, such as sqlite:////var/lib/partita/ledger.db.
    host
        The address to listen on. By default 127.0.0.1.
    port
        By default 7878. With 0, any free port.
    settings
        A YAML file of settings. Flags override it.
    restored
        The ledger was put back from a copy. No node takes claims until it has reported all that it holds.
    """
    from partita.cli.running import run_until_stopped
    from partita.cli.serving import server_settings, serving

    chosen = server_settings(settings, data, db, host, port)
    default_data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "partita"

    async def main() -> None:
        async with serving(chosen, default_data, share_token=False, restored=restored) as server:
            server.service.healthy = True
            show(
                f"Partita is serving at {server.connection.server}",
                f"The ledger is {server.database}",
                f"The admin token is in {server.token_source}",
            )
            await asyncio.Event().wait()

    run_until_stopped(main())
