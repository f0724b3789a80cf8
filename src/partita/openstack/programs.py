"""The bitstreams and functions that a group's `accel:` keys name."""

from partita.core.accelerators import Group
from partita.core.fleet import Fleet
from partita.core.model import Bitstream
from partita.core.planning.taking import Program
from partita.formats.bitstreams import normal_id

# The property of a bitstream that has its image's UUID.
GLANCE_ID = "glance_id"

_KEYS = ("accel:bitstream_id", "accel:function_id", "accel:function_name")


def programs_for(fleet: Fleet, group: Group) -> list[Program] | None:
    """Any of them will do. None if the group asks for no programming, and empty if the catalogue has nothing."""
    image, function_id, name = (group.get(key) or None for key in _KEYS)
    if not (image or function_id or name):
        return None
    wanted_id = function_id and normal_id(function_id)
    return [
        (bitstream, function)
        for bitstream in (_called(fleet, image) if image else _by_name(fleet))
        for function in _functions(bitstream)
        if name in (None, function) and (wanted_id is None or wanted_id == function_ids(bitstream).get(function))
    ]


def function_ids(bitstream: Bitstream) -> dict[str, str]:
    """By function, where it is known."""
    functions = _functions(bitstream)
    ids = [normal_id(one.strip()) for one in bitstream.properties.get("function_ids", "").split(",") if one.strip()]
    if not ids and bitstream.is_offline and bitstream.id:
        # What a region shows is the id of its first function.
        ids = [bitstream.id]
    return dict(zip(functions, ids, strict=False))


def _functions(bitstream: Bitstream) -> list[str]:
    """In the file's order, which is that of their ids."""
    listed = bitstream.properties.get("functions", "").split(",")
    return listed if sorted(listed) == sorted(bitstream.functions) else list(bitstream.functions)


def _by_name(fleet: Fleet) -> list[Bitstream]:
    return [bitstream for _, bitstream in sorted(fleet.bitstreams.items())]


def _called(fleet: Fleet, image: str) -> list[Bitstream]:
    """An image's UUID and a name each stand for one file. Several files can have one id."""
    wanted, every = normal_id(image), _by_name(fleet)
    return (
        [one for one in every if normal_id(one.properties.get(GLANCE_ID, "")) == wanted]
        or [one for one in every if one.name == image]
        or [one for one in every if one.id and normal_id(one.id) == wanted]
    )
