"""Grants as people read them."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from partita.cli.terminal import table
from partita.cli.wording import span, spelt
from partita.client import Grant


def grant_lines(grants: Sequence[Grant]) -> Iterator[Text]:
    """A line for each grant, and under it what a consumer needs to attach it."""
    rows = table(None, [(grant.device, _what(grant), f"for {grant.use}") for grant in grants], indent=2)
    for grant, row in zip(grants, rows.split(), strict=False):
        yield row
        if grant.attach:
            details = [(key, spelt(value)) for key, value in grant.attach.items()]
            yield table(None, details, indent=6)


def _what(grant: Grant) -> str:
    place = grant.profile
    if grant.start is not None:
        place += f" at slot{'s' * (grant.size > 1)} {span(grant.start, grant.size)}"
    return f"{grant.function} unit {grant.unit} in {place} ({grant.bitstream})" if grant.function else place
