"""`partita replay`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from partita.cli.options import Flag
from partita.cli.progress import track
from partita.cli.terminal import show, show_json, table
from partita.cli.wording import counted
from partita.formats.documents import FileError
from partita.formats.fleets import load_fleet
from partita.formats.traces import load_trace
from partita.replay.placements import check_writable, write_placements
from partita.replay.run import Ambiguous, Summary, profiles_of, run

_POLICIES = {"partita": "Partita", "first_fit": "first fit", "one_type_per_gpu": "one type per GPU"}


def replay(
    trace: Path,
    /,
    *,
    fleet: Annotated[Path, Parameter(metavar="FILE")],
    placements: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    json: Flag = False,
) -> None:
    """Run a trace through the allocator, with no server, and compare it with simpler policies.

    Parameters
    ----------
    trace
        A CSV file with the columns time, action, claim and profile.
    fleet
        The fleet file to run it on.
    placements
        Write where each claim went, as CSV: claim, node, device, start.
    json
        Print JSON for scripts.
    """
    if placements:
        check_writable(placements, {"trace": trace, "fleet file": fleet})
    spec = load_fleet(fleet)
    profiles = profiles_of(spec)
    if not profiles:
        raise FileError(fleet, "the fleet has no devices to replay a trace on")
    try:
        summary, placed = run(spec, load_trace(trace, profiles), track)
    except Ambiguous as error:
        raise FileError(trace, str(error), error.line, ("profile",)) from None
    if placements:
        write_placements(placements, placed)
    if json:
        show_json(summary)
        return
    show(*_report(summary))
    if placements:
        show("", f"Wrote {counted(len(placed), 'placement')} to {placements}.")


def _report(summary: Summary) -> Iterator[Text | str]:
    fleet = f"{counted(summary.nodes, 'node')} with {counted(summary.devices, 'device')}"
    yield f"Replayed {counted(summary.claims, 'claim')} on {fleet}."
    yield ""
    ours = summary.policies["partita"]
    rows = []
    for name, score in summary.policies.items():
        # A policy that refused claims carried less, so its count says nothing of what the trace needs.
        comparable = score is not ours and ours.devices and not ours.refused and not score.refused
        change = f"{score.devices / ours.devices - 1:+.1%}" if comparable else ""
        rows.append((_POLICIES[name], f"{score.devices:,}", f"{score.refused:,}", change))
    against = "AGAINST PARTITA" if any(row[-1] for row in rows) else ""
    yield table(("POLICY", "MOST DEVICES IN USE", "CLAIMS REFUSED", against), rows, right=(1, 2, 3))
    if any(score.refused for score in summary.policies.values()):
        yield ""
        yield "A policy that refused claims would need a larger fleet to grant them all."
    if first := summary.first_refusal:
        yield f"Partita first refused {first.claim} ({first.profile}), on line {first.line}:"
        yield table(None, [(reason,) for reason in first.reasons], indent=2)
