"""`partita adopt`."""

from typing import Annotated

from cyclopts import Parameter

from partita.cli.claiming import show_made
from partita.cli.failure import Failure, Usage
from partita.cli.options import (
    IN_PROJECT,
    Flag,
    InProject,
    Labels,
    Name,
    Seconds,
    connected,
    labels_from,
    node_and_device,
    show_page,
)
from partita.cli.terminal import line, show, table
from partita.cli.wording import span
from partita.client import Client, Device, Holding
from partita.core.errors import suggest
from partita.core.model import Use
from partita.formats.typed import quoted


def adopt(
    device: Annotated[str | None, Parameter(name="NODE/DEVICE")] = None,
    /,
    *handles: str,
    all: Flag = False,
    name: Name = None,
    use: Annotated[Use | None, Parameter(name="--for", metavar="USE")] = None,
    label: Labels = (),
    wait: Seconds = 60,
    options: InProject = IN_PROJECT,
) -> None:
    """Turn partitions that were made by hand into a claim, without touching them. Releasing the claim removes them.

    ```
    partita adopt
    partita adopt host-0/gpu-1 --name legacy
    ```

    With no device, it lists what there is to adopt.

    Parameters
    ----------
    device
        The card, such as host-0/gpu-1.
    handles
        Which of its foreign partitions. If it has only one, this can be left out.
    all
        All of them, as one claim.
    name
        The claim's name. By default one is made up.
    use
        Who uses it, if the hardware does not show that.
    label
        A label to find it by. Repeat for more.
    wait
        How long to wait until the agent has confirmed it.
    """
    if device is None and (all or name or use or label):
        raise Usage("name the card, as NODE/DEVICE; `partita adopt` alone lists what there is")
    if all and handles:
        raise Usage("give handles or --all, not both")
    with connected(options) as client:
        role = client.whoami().role
        if device is None:
            _list([one for one in client.devices() if _foreign(one)], role == "admin", options)
            return
        if role != "admin":
            raise Failure(f"Adopting needs the role admin, and the token has the role {role}.")
        node, card = node_and_device(device)
        chosen = handles or _handles(client, node, card, all)
        made = client.adopt(node, card, *chosen, name=name, use=use, labels=labels_from(label), wait=wait)
    show_made(made, wait, options)


def _foreign(device: Device) -> list[Holding]:
    return [holding for holding in device.holdings if holding.state == "foreign"]


def _handles(client: Client, node: str, card: str, every: bool) -> list[str]:
    devices = list(client.devices(node=node))
    device = next((one for one in devices if card in (one.name, one.id)), None)
    if device is None:
        raise Failure(f"The node {node} has no device {quoted(card)}.{suggest(card, (one.name for one in devices))}")
    handles = [holding.handle or "" for holding in _foreign(device)]
    if not handles:
        raise Failure(f"{node}/{card} has no foreign partitions.")
    if handles[1:] and not every:
        raise Usage(f"{node}/{card} has {len(handles)} foreign partitions; give --all, or some of {' '.join(handles)}")
    return handles


def _list(devices: list[Device], is_admin: bool, options: InProject) -> None:
    rows = [
        (
            f"{device.node}/{device.name}",
            one.profile,
            "-" if one.start is None else span(one.start, one.size),
            one.handle or "-",
        )
        for device in devices
        for one in _foreign(device)
    ]
    if options.json:
        show_page(devices)
    elif rows:
        how = "`partita adopt NODE/DEVICE HANDLE` makes one a claim."
        hint = line(how if is_admin else "Only an admin can adopt one.", "dim")
        show(table(("DEVICE", "PROFILE", "SLOTS", "HANDLE"), rows), hint)
    else:
        show("There is nothing to adopt: every partition has its claim.")
