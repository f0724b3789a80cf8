"""`partita fleet`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from partita.cli.failure import Failure
from partita.cli.options import COMMON, Common, Flag, connected
from partita.cli.terminal import plain
from partita.cli.wording import counted
from partita.formats.exports import export_fleet
from partita.formats.fleet_spec import FleetSpec
from partita.formats.fleet_writer import write_fleet
from partita.formats.imports.reading import import_fleet
from partita.formats.omissions import Omissions

fleet = App(name="fleet", help="Make a fleet file from Kubernetes' devices, or from the live fleet.")


@fleet.command(name="import", sort_key=0)
def import_(
    file: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    without: Annotated[tuple[str, ...], Parameter(metavar="NAME,...", show_default=False)] = (),
    partial: Flag = False,
    json: Flag = False,
) -> None:
    """Print another system's devices as a fleet file, for `demo` and `replay`.

    Parameters
    ----------
    file
        What `kubectl get resourceslices -o json` or `-o yaml` prints, or templated devices. `-` is standard input.
    without
        Leave out these attributes, such as `uuid,index`. Cards that differ in nothing else are folded by `count`.
    partial
        If a fleet file cannot say something, name it and print the rest.
    json
        Print the fleet file as JSON, which loads faster.
    """
    names = [name.strip() for word in without for name in word.split(",")]
    path, stream = (Path("standard input"), sys.stdin.buffer) if str(file) == "-" else (file, None)
    _print(*import_fleet(path, stream, names), partial=partial, json=json)


@fleet.command(sort_key=1)
def export(*, partial: Flag = False, options: Common = COMMON) -> None:
    """Print the live fleet as a fleet file: its models, bitstreams, nodes and devices, and no claims.

    Parameters
    ----------
    partial
        If a fleet file cannot say something, name it and print the rest.
    """
    with connected(options) as client:
        # Models are never deleted, so a later list has those of all these devices.
        nodes, devices = list(client.nodes()), list(client.devices())
        exported = export_fleet(nodes, devices, list(client.models()), client.bitstreams(), client.pools())
    _print(*exported, partial=partial, json=options.json)


def _print(spec: FleetSpec, omissions: Omissions, *, partial: bool, json: bool) -> None:
    if omissions.refused and not partial:
        _tell([f"Cannot be represented: {one}." for one in omissions.refused])
        things = counted(len(omissions.refused), "thing")
        raise Failure(f"A fleet file cannot say the {things} above. With --partial it has the rest.")
    remarks = [f"Left out: {one}." for one in (*omissions.refused, *omissions.notes)]
    text = write_fleet(spec, as_json=json, comments=remarks)
    _tell(remarks)
    # A fleet file is UTF-8, whatever the terminal's alphabet.
    sys.stdout.buffer.write(text.encode())


def _tell(lines: list[str]) -> None:
    for line in lines:
        print(plain(line), file=sys.stderr)
