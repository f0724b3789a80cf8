"""`partita agent` and `partita discover`."""

from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import asdict

from partita.cli.terminal import show, show_json, table


def agent(
    *,
    server: str | None = None,
    node: str | None = None,
    root: Path = Path("/"),
    state: Path | None = None,
    settings: Path | None = None,
    simulate: Path | None = None,
    delay: float = 0,
    failure_rate: float = 0,
    join: bool = False,
) -> None:
    """Run a node's agent. Stopping it leaves every partition as it is.

    It sends PARTITA_TOKEN, or the content of the settings' token_file.

    Parameters
    ----------
    server
        The server's address. By default PARTITA_SERVER.
    node
        This node's name. By default the host name.
    root
        A folder that stands in for /.
    state
        The folder for the journal. By default ROOT/var/lib/partita/agent.
    settings
        A YAML file of settings and rules. Flags override it.
    simulate
        A fleet file. The node of this name in it is simulated, in place of this machine.
    delay
        With --simulate: seconds that each build and removal takes.
    failure_rate
        With --simulate: the chance, from 0 to 1, that a build fails.
    join
        Leave the ledger that this agent belongs to, and obey the server's.
    """
    from partita.cli.hosts import agent_settings, run_agent
    from partita.cli.running import faults_from, run_until_stopped

    chosen = agent_settings(settings, server, node, state)
    run_until_stopped(run_agent(chosen, settings, root, simulate, faults_from(delay, failure_rate), join=join))


def discover(
    *,
    root: Path = Path("/"),
    json: bool = False,
    settings: Path | None = None,
    simulate: Path | None = None,
    node: str | None = None,
) -> None:
    """List this machine's devices as an agent would report them. Nothing is changed.

    Parameters
    ----------
    root
        A folder that stands in for /.
    json
        Print the devices and their models as JSON.
    settings
        An agent's settings file, to see what its rules would do.
    simulate
        A fleet file. The node of this name in it is simulated, in place of this machine.
    node
        With --simulate: which node.
    """
    import asyncio

    from partita.cli.hosts import agent_settings, discovered

    cards = asyncio.run(discovered(agent_settings(settings, None, node, None), settings, root, simulate))
    if json:
        devices = [{**asdict(report), "kind": found.model.kind, "address": found.address} for report, found in cards]
        models = {found.model.digest: found.model for _, found in cards}
        show_json({"devices": devices, "models": [{"digest": d, **to_builtins(m)} for d, m in models.items()]})
    elif cards:
        headings = ("DEVICE", "ADDRESS", "MODEL", "HEALTH", "MANAGED", "POOL")
        rows = [
            (r.name, f.address or "-", f.model.name, r.health, "yes" if r.managed else "no", r.pool) for r, f in cards
        ]
        show(table(headings, rows))
    else:
        show("No devices were found.")
