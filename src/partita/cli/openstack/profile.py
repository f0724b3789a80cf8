"""`partita openstack profile`."""

import json
from typing import Annotated

from cyclopts import Parameter

from partita.api.offers import DeviceProfile
from partita.cli.failure import Usage
from partita.cli.options import COMMON, Common, Flag, Name, connected
from partita.cli.terminal import show, show_json
from partita.client.errors import decoded


def profile(
    name: str,
    /,
    *,
    profile: Name = None,
    function: Name = None,
    bitstream: Name = None,
    model: Name = None,
    resource_class: Annotated[str | None, Parameter(name="--class", metavar="CLASS")] = None,
    count: int = 1,
    store: Flag = False,
    options: Common = COMMON,
) -> None:
    """Make the device profile that asks for a profile, a function or a bitstream.

    It prints the groups, as `openstack accelerator device profile create` takes them.

    Parameters
    ----------
    name
        The device profile's name, for a flavor's `accel:device_profile`.
    profile
        A profile, such as `whole` or a vGPU type.
    function
        One unit of this function.
    bitstream
        A region that is programmed with this at the bind.
    model
        Only on this model.
    resource_class
        In place of the usual class. With a function, FPGA gives all of its region.
    count
        How many, from one provider.
    store
        Store it too.
    """
    if not (profile or function or bitstream):
        raise Usage("give --profile, --function or --bitstream")
    wanted = {"profile": profile, "function": function, "bitstream": bitstream, "model": model}
    body = {"name": name, **wanted, "resource_class": resource_class, "count": count}
    with connected(options) as client:
        query = {"dry_run": None if store else "true"}
        made = decoded(client._send("POST", "/v1/openstack/device-profiles", query, body), DeviceProfile)
    if options.json:
        show_json(made)
    elif store:
        show(f"Stored {json.dumps(made.groups)}", f"A flavor asks for it with accel:device_profile={made.name}")
    else:
        show(json.dumps(made.groups))
