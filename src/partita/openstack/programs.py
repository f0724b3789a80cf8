"""The bitstreams and functions that a group's `accel:` keys name."""

from partita.core.accelerators import Group
from partita.core.fleet import Fleet
from partita.core.planning.taking import Program

# The property of a bitstream that has its image's UUID.
GLANCE_ID = "glance_id"


def programs_for(fleet: Fleet, group: Group) -> list[Program] | None:
    """Any of them will do. None if the group asks for no programming, and empty if the catalogue has nothing."""
    image, name = group.get("accel:bitstream_id"), group.get("accel:function_name")
    if image is None and name is None:
        return None
    return [
        (bitstream, function)
        for _, bitstream in sorted(fleet.bitstreams.items())
        if image in (None, bitstream.properties.get(GLANCE_ID), bitstream.id, bitstream.name)
        for function in bitstream.functions
        if name in (None, function)
    ]
