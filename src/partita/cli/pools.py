"""`partita pool`."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from cyclopts import App, Group, Parameter
from rich.text import Text

from partita.cli.failure import Failure, Unfinished, Usage
from partita.cli.options import COMMON, Common, Flag, Seconds, connected, show_page, valid_name
from partita.cli.terminal import line, show, show_json, table
from partita.cli.where import parse_where
from partita.cli.wording import counted
from partita.client import Move, Moves, Pool, Selector
from partita.core.attributes import check_where, describe
from partita.core.errors import Invalid
from partita.core.inventory import NATIVE
from partita.formats.typed import convert, quoted

_MOST_HOLDS = 4
_FLAGS = {"nodes": "--node", "devices": "--device"}

pool = App(name="pool", help="Say which devices are OpenStack's or Kubernetes', and move them.")


@Parameter(name="*", group=Group("Which devices", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class Selecting:
    node: Annotated[tuple[str, ...], Parameter(metavar="NAME,...", show_default=False)] = ()
    """On these nodes. A name may have `*` and `?`, so `'*'` is the whole fleet."""

    device: Annotated[tuple[str, ...], Parameter(metavar="NAME,...", show_default=False)] = ()
    """With these names or ids, or as NODE/NAME. They may have `*` and `?` too."""

    where: Annotated[tuple[str, ...], Parameter(metavar="TEST", show_default=False)] = ()
    """A test of the device's attributes, as for `partita claim`: `kind=gpu`, `numa!=0`. Repeat for more."""

    def selector(self) -> Selector:
        nodes, devices = ([one.strip() for word in its for one in word.split(",")] for its in (self.node, self.device))
        try:
            selector = convert({"nodes": nodes, "devices": devices, "where": parse_where(self.where)}, Selector)
            check_where(selector.where, ("where",))
        except Invalid as error:
            flag = _FLAGS.get(str(error.path[0]), " ".join(["--where", *(quoted(str(k)) for k in error.path[1:2])]))
            raise Usage(f"{flag}: {error.problem}") from None
        return selector

    def words(self) -> list[str]:
        flags = {"--node": self.node, "--device": self.device, "--where": self.where}
        return [word for flag, values in flags.items() for value in values for word in (flag, value)]


_NOTHING = Selecting()


@pool.command(name="list", sort_key=0)
def list_pools(*, options: Common = COMMON) -> None:
    """List the pools."""
    with connected(options) as client:
        found = list(client.pools())
    if options.json:
        show_page(found)
        return
    rows = [
        (one.name, _consumer(one), one.devices, one.leaving, one.arriving, "; or ".join(map(_rule, one.rules)) or "-")
        for one in found
    ]
    show(table(("NAME", "FOR", "DEVICES", "LEAVING", "ARRIVING", "NEW DEVICES"), rows, right=(2, 3, 4)))
    if any(one.leaving for one in found):
        show(line("`partita pool moves` says what each move waits for.", "dim"))


def _consumer(one: Pool) -> str:
    if one.consumer is None:
        return "claims" if one.name == NATIVE else "nobody"
    return one.consumer + (", by device" if one.providers == "device" else "")


def _rule(rule: Mapping[str, Any]) -> str:
    selector = msgspec.convert(rule, Selector)
    named = {"node": selector.nodes, "device": selector.devices}
    parts = [f"{noun} {','.join(names)}" for noun, names in named.items() if names]
    return " and ".join([*parts, *(describe(key, test) for key, test in selector.where.items())]) or "all"


@pool.command(name="create", sort_key=1)
def create_pool(
    name: str,
    /,
    *,
    consumer: Annotated[Literal["openstack", "kubernetes"], Parameter(name=["--for", "--consumer"])] = "openstack",
    providers: Literal["host", "device"] = "host",
    rule: Selecting = _NOTHING,
    options: Common = COMMON,
) -> None:
    """Make a pool. With --node, --device or --where, such devices join it if they are new from now on.

    Parameters
    ----------
    consumer
        Who may use its devices.
    providers
        Whether Placement has a provider of each shape for each host, or for each device. It cannot be changed.
    """
    rules = [rule.selector()] if rule != _NOTHING else []
    with connected(options) as client:
        made = client.create_pool(valid_name(name), consumer, rules=rules, providers=providers)
    if options.json:
        show_json(made)
        return
    move = shlex.join(["partita", "pool", "move", name, *(rule.words() or ["--node", "NAME"])])
    show(
        f"The pool {name} is for {consumer}, and has {counted(made.devices, 'device')}.",
        *(_rules(made) if rules else ()),
        f"To move in devices that the ledger has already: {move}",
    )


def _rules(one: Pool) -> list[str]:
    if not one.rules:
        return [f"{one.name} has no rules for new devices."]
    return [f"New devices join {one.name} with: {_rule(rule)}" for rule in one.rules]


@pool.command(name="rules", sort_key=4)
def set_rules(name: str, /, *, clear: Flag = False, rule: Selecting = _NOTHING, options: Common = COMMON) -> None:
    """Show a pool's rules for new devices. With --node, --device or --where, add one. No device moves.

    Parameters
    ----------
    clear
        Remove the rules that it has.
    """
    added = [rule.selector()] if rule != _NOTHING else []
    with connected(options) as client:
        one = client.pool(name)
        if clear or added:
            kept = [] if clear else msgspec.convert(one.rules, list[Selector])
            one = client.set_pool(name, rules=kept + [new for new in added if new not in kept])
    if options.json:
        show_json(one)
    else:
        show(*_rules(one))


@pool.command(name="delete", sort_key=5)
def delete_pool(name: str, /, *, options: Common = COMMON) -> None:
    """Delete a pool that has no devices."""
    with connected(options) as client:
        client.delete_pool(name)
    if not options.json:
        show(f"Deleted {name}.")


@pool.command(name="move", sort_key=2)
def move(
    to: Annotated[str, Parameter(name="POOL")],
    /,
    *,
    selecting: Selecting = _NOTHING,
    wait: Seconds = 0,
    dry_run: Flag = False,
    cancel: Flag = False,
    options: Common = COMMON,
) -> None:
    """Move devices into a pool. Each takes no new claims, and arrives once all that it holds has ended.

    ```
    partita pool move cloud --node 'rack1-*' --where kind=gpu
    partita pool move native --device host-0/gpu-1 --wait 600
    ```

    Exits with 4 if --wait is given and a device has not arrived in time.

    Parameters
    ----------
    to
        Where they go. `native` is the pool that `partita claim` uses.
    wait
        How long to wait until all have arrived. The move goes on either way.
    dry_run
        Say what would move, and what it would wait for.
    cancel
        Cancel their moves into this pool, or all moves into it if no devices are named.
    """
    if selecting == _NOTHING and not cancel:
        raise Usage("say which devices, with --node, --device or --where; --node '*' is the whole fleet")
    if wait and (cancel or dry_run):
        raise Usage("--cancel and --dry-run have nothing to wait for, so they cannot go with --wait")
    selector = selecting.selector()
    with connected(options) as client:
        try:
            if cancel:
                moved = client.cancel_moves(to, selector, dry_run=dry_run)
            else:
                moved = client.move(to, selector, dry_run=dry_run, wait=wait)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note("Moves that have started go on: `partita pool moves` lists them.")
            raise
    if options.json:
        show_json(moved)
    else:
        show(*_outcome(moved, to, dry_run))
    if wait and moved.waiting:
        raise Unfinished(f"{counted(moved.waiting, 'device')} did not arrive in {wait:g} s. The move goes on.")
    if moved.stays and not cancel:
        raise Failure(f"Somebody cancelled or redirected the move of {counted(moved.stays, 'device')}.")


def _outcome(moved: Moves, to: str, dry_run: bool) -> Iterator[Text | str]:
    yield from _listed(moved.devices)
    if (more := moved.there + moved.waiting + moved.stays - len(moved.devices)) > 0:
        yield f"and {more:,} more"
    counts = {f"in {to}": moved.there, f"moving to {to}": moved.waiting, f"not moving to {to}": moved.stays}
    told = [
        f"{counted(n, 'device')} {'would be' if dry_run else 'is' if n == 1 else 'are'} {where}."
        for where, n in counts.items()
        if n
    ]
    if dry_run or moved.unchanged:
        told.append("Nothing was changed." if dry_run else f"For {moved.unchanged:,}, that was so already.")
    yield line(" ".join(told), "bold")
    yield from () if dry_run else _advice(moved.devices)


@pool.command(name="moves", sort_key=3)
def list_moves(name: Annotated[str | None, Parameter(name="POOL")] = None, /, *, options: Common = COMMON) -> None:
    """List the moves under way, and what each waits for.

    Parameters
    ----------
    name
        Only those into or out of this pool.
    """
    with connected(options) as client:
        found = list(client.moves(name and client.pool(name).name))
    if options.json:
        show_page(found)
    elif found:
        show(*_listed(sorted(found, key=lambda one: (one.node, len(one.device), one.device))), *_advice(found))
    else:
        show("No device is moving.")


def _listed(moves: Sequence[Move]) -> Iterator[Text]:
    rows = [
        (
            f"{one.node}/{one.device}" + (" (gone)" if one.gone else ""),
            one.pool,
            "-" if one.state == "stays" or one.pool == one.to else one.to,
            "; ".join(_waits_for(one)) or "-",
        )
        for one in moves
    ]
    yield table(("DEVICE", "POOL", "MOVING TO", "WAITS FOR"), rows)


def _waits_for(one: Move) -> Iterator[str]:
    for hold in one.claims[:_MOST_HOLDS]:
        name = hold.claim if hold.project == "default" else f"{hold.project}/{hold.claim}"
        state = "" if hold.state == "ready" else f" ({hold.state})"
        if hold.resource_claim:
            yield f"ResourceClaim {hold.project}/{hold.resource_claim}{state}"
        else:
            yield f"server {hold.server}{state}" if hold.server else f"claim {name}{state}"
    if len(one.claims) > _MOST_HOLDS:
        yield f"{len(one.claims) - _MOST_HOLDS} more"
    yield from (f"withdrawal of {counted(n, 'offer')} of {label}" for label, n in one.offers.items())


def _advice(moves: Sequence[Move]) -> Iterator[Text]:
    if any(one.offers for one in moves):
        yield line("If a withdrawal takes more than a moment, `partita openstack offers` says why.", "dim")
    if any(one.gone and one.claims for one in moves):
        yield line("The claims of a device that is gone hold its move until they are released.", "dim")
