"""`partita openstack offers`."""

from rich.text import Text

from partita.api.offers import NodeOffers, Provider
from partita.api.replies import Page
from partita.cli.options import COMMON, Common, Flag, Name, connected, show_page
from partita.cli.terminal import line, show, table

_HEADINGS = ("PROVIDER", "CLASS", "TOTAL", "TAKEN", "WITHDRAWING")


def offers(*, node: Name = None, all: Flag = False, options: Common = COMMON) -> None:
    """List what Nova is offered now, and what was left out and why.

    Parameters
    ----------
    node
        Only this node.
    all
        Also the providers that are empty, and each provider's traits.
    """
    with connected(options) as client:
        found = list(client._pages("/v1/openstack/offers", {"node": node}, Page[NodeOffers]))
    if options.json:
        show_page(found)
    elif found:
        show(*(block for one in found for block in _blocks(one, all)))
    else:
        where = f" of {node}" if node else ""
        show(f"No device{where} is in a pool of OpenStack's. `partita pool move` puts some there.")


def _blocks(its: NodeOffers, in_full: bool) -> list[Text]:
    blocks = [line(its.node, "bold")]
    if its.trouble:
        blocks.append(line(f"  Placement may be behind: {its.trouble}", "yellow"))
    if rows := [_row(one, in_full) for one in its.providers if in_full or one.total or one.withdrawing]:
        blocks.append(table((*_HEADINGS, "TRAITS" if in_full else "UNIT"), rows, right=(2, 3, 4), indent=2))
    else:
        blocks.append(line("  Nothing is on offer."))
    for one in its.left_out:
        what = f"{', '.join(one.profiles)} of " if one.profiles else ""
        blocks.append(line(f"  Left out: {what}{', '.join(one.devices)}: {one.why}."))
    return blocks


def _row(one: Provider, in_full: bool) -> tuple[object, ...]:
    unit = f"{one.function} in {one.profile}" if one.function else one.profile
    last = " ".join(one.traits) if in_full else unit
    return one.name, one.resource_class, one.total, one.taken, one.withdrawing, last
