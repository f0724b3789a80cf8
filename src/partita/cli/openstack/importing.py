"""`partita openstack import`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from msgspec import json

from partita.cli.failure import Failure, Usage
from partita.cli.options import COMMON, Common, Flag, connected, valid_name
from partita.cli.terminal import show, show_json, table
from partita.client.errors import decoded
from partita.openstack.importing import reading
from partita.openstack.importing.snapshot import MOST_BYTES, Action, ImportReport

_PATIENCE_SECONDS = 600


def importing(
    url: Annotated[str | None, Parameter(name="URL")] = None,
    /,
    *,
    cyborg_config: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    pool: Annotated[str, Parameter(metavar="NAME")] = "openstack",
    dry_run: Flag = False,
    partial: Flag = False,
    options: Common = COMMON,
) -> None:
    """Adopt a Cyborg database's device profiles, providers and requests, with their UUIDs. It can be repeated.

    ```
    partita openstack import --cyborg-config /etc/cyborg/cyborg.conf --dry-run
    ```

    It only reads that database, and disturbs no running server. Stop Cyborg before the last import, and hand the
    devices to their agents after it.

    Parameters
    ----------
    url
        Cyborg's database, such as sqlite:///cyborg.sqlite. Other users can see a password that is given here.
    cyborg_config
        Take the URL from this file's `[database] connection`.
    pool
        Where devices go that are in no pool of OpenStack's yet. It is made if need be.
    dry_run
        Show what would happen, and change nothing.
    partial
        If something is refused, adopt the rest. A device with anything refused is disabled.
    """
    if (url is None) == (cyborg_config is None):
        raise Usage("give Cyborg's database, either as a URL or with --cyborg-config FILE")
    query = {"pool": valid_name(pool), "dry_run": str(dry_run).lower(), "partial": str(partial).lower()}
    try:
        body = json.encode(reading.read(reading.url_in(cyborg_config) if cyborg_config else url or ""))
    except reading.Unreadable as error:
        raise Failure(str(error)) from None
    if len(body) > MOST_BYTES:
        raise Failure(f"Cyborg's data takes {len(body) >> 20} MiB, and an import takes at most {MOST_BYTES >> 20}.")
    with connected(options) as client:
        client._timeout = _PATIENCE_SECONDS
        report = decoded(client._send("POST", "/v1/openstack/import", query, body), ImportReport)

    counts = Counter(step.action for step in report.steps)
    if options.json:
        show_json(report)
    else:
        _show(report, counts, dry_run)
    if counts["refuse"] and not partial:
        outcome = "would import nothing" if dry_run else "imported nothing"
        raise Failure(f"It {outcome}. Mend what is refused, or add --partial to leave that behind.")


def _show(report: ImportReport, counts: Counter[Action], dry_run: bool) -> None:
    steps = sorted(report.steps, key=lambda step: step.action == "refuse")
    if steps:
        show(table(("ACTION", "KIND", "NAME", "DETAIL"), ((s.action, s.kind, s.name, s.detail) for s in steps)))
    numbers = (
        f"{counts['adopt']:,} adopted, {counts['remove']:,} removed, {report.unchanged:,} unchanged, "
        f"{counts['ignore']:,} ignored, {counts['refuse']:,} refused"
    )
    show(f"{'Done' if report.applied else 'A dry run' if dry_run else 'Not applied'}: {numbers}.")
