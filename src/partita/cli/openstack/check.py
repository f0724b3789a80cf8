"""`partita openstack check`."""

import asyncio
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from partita.cli.failure import Failure
from partita.cli.options import COMMON, Common, show_page
from partita.cli.secrecy import without_secrets
from partita.cli.terminal import show, table
from partita.client import Client, PartitaError
from partita.client.errors import decoded
from partita.openstack.checking.findings import Finding, OpenStackFitness
from partita.openstack.checking.running import findings
from partita.openstack.cloud import BadConfig

_LEVELS = ("ok", "warning", "unchecked", "fix")


def check(
    *,
    config: Annotated[Path, Parameter(metavar="FILE")],
    nova_conf: Annotated[tuple[Path, ...], Parameter(metavar="FILE", show_default=False, consume_multiple=True)] = (),
    placement_conf: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    options: Common = COMMON,
) -> None:
    """Test credentials, endpoints, settings and flavors, and say what to change. It changes nothing.

    Parameters
    ----------
    config
        The file that the server has as --openstack-config.
    nova_conf
        A nova.conf to verify. Give a controller's and a compute host's.
    placement_conf
        The placement.conf to verify.
    """
    found, fitness = [], None
    try:
        with Client(options.server, ca=options.ca) as client:
            fitness = decoded(client._send("GET", "/v1/openstack/fitness", {}), OpenStackFitness)
    except PartitaError as error:
        found.append(
            Finding("fix", "Partita", f"Hosts and flavors need a running server and an admin's token: {error}")
        )
    try:
        found += asyncio.run(findings(config, nova_conf, placement_conf, fitness))
    except BadConfig as error:
        raise Failure(str(error)) from None
    found = [Finding(one.level, one.subject, without_secrets(one.text)) for one in found]
    # What matters most comes last, where a terminal shows it.
    found.sort(key=lambda one: (_LEVELS.index(one.level), one.subject))
    if options.json:
        show_page(found)
    else:
        show(table(None, [(one.level, one.subject, one.text) for one in found]))
    if count := sum(one.level == "fix" for one in found):
        raise Failure(f"{count} {'thing' if count == 1 else 'things'} must change.")
