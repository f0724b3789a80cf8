"""The ledger's side. An image's UUID is stored before Glance hears of it, so every replica makes the same image."""

from collections.abc import Iterator

from msgspec.structs import replace

from partita.core import catalogue
from partita.core.accelerators import Image
from partita.core.changes import Context
from partita.core.fleet import Fleet
from partita.core.model import Bitstream
from partita.openstack.glance.metadata import as_uuid
from partita.openstack.programs import GLANCE_ID

_OURS = ("sending", "sent")
_ENDED = ("unwanted", "ignored")
_MOST_PROPERTIES = 64


def _named_by(entry: Bitstream) -> str | None:
    return as_uuid(entry.properties.get(GLANCE_ID, ""))


def _checksum(entry: Bitstream) -> str | None:
    return entry.file.checksum if entry.file else None


def _live(fleet: Fleet) -> Iterator[Image]:
    return (image for image in list(fleet.images.values()) if image.stage not in _ENDED)


def entry_for(fleet: Fleet, image: Image) -> Bitstream | None:
    """Unless it has been deleted, or replaced by another."""
    entry = fleet.bitstreams.get(image.bitstream)
    return entry if entry and _checksum(entry) == image.checksum and _named_by(entry) in (None, image.uuid) else None


def _put(fleet: Fleet, context: Context, image: Image) -> None:
    fleet.images.put(image.uuid, image)
    fleet.record(context, f"image-{image.stage}", f"{image.uuid} in Glance, for the bitstream {image.bitstream}")


def end(fleet: Fleet, context: Context, image: Image) -> None:
    if fleet.images.get(image.uuid) == image:
        _put(
            fleet, context, Image(image.uuid, "unwanted" if image.stage in _OURS else "ignored", image.bitstream, None)
        )


def follow(fleet: Fleet, context: Context) -> None:
    """Take in what has been uploaded, replaced and deleted."""
    for image in _live(fleet):
        if (entry := entry_for(fleet, image)) is None:
            end(fleet, context, image)
        # An upload of the same file, for other tags, comes without the property.
        elif image.stage != "sending" and not _named_by(entry):
            properties = entry.properties | {GLANCE_ID: image.uuid}
            if len(properties) <= _MOST_PROPERTIES:
                catalogue.upload_bitstream(fleet, context, replace(entry, properties=properties), replace=False)
    for entry in fleet.bitstreams.values():
        # An operator has said which image it is.
        if (uuid := _named_by(entry)) and (uuid not in fleet.images or fleet.images[uuid].stage in _ENDED):
            _put(fleet, context, Image(uuid, "linked", entry.name, _checksum(entry)))


def _without_image(fleet: Fleet) -> list[Bitstream]:
    with_one = {image.bitstream for image in _live(fleet)}
    entries = sorted(fleet.bitstreams.items())
    return [one for name, one in entries if one.file and name not in with_one and GLANCE_ID not in one.properties]


def allot(fleet: Fleet, context: Context) -> None:
    follow(fleet, context)
    for entry in _without_image(fleet):
        _put(fleet, context, Image(context.new_id(), "sending", entry.name, _checksum(entry)))


def note_sent(fleet: Fleet, context: Context, before: Image, after: Image) -> None:
    if fleet.images.get(before.uuid) == before:
        _put(fleet, context, after)
        follow(fleet, context)


def join(fleet: Fleet, context: Context, uuid: str, entry: Bitstream) -> None:
    follow(fleet, context)
    if uuid in fleet.images:
        return
    if same := next((one for one in _without_image(fleet) if _checksum(one) == _checksum(entry)), None):
        _put(fleet, context, Image(uuid, "linked", same.name, _checksum(same)))
        follow(fleet, context)
        return
    name = entry.name
    for suffix in (uuid[:8], uuid, context.new_id()):
        name = f"{entry.name}-{suffix}" if name in fleet.bitstreams else name
    catalogue.upload_bitstream(fleet, context, replace(entry, name=name), replace=False)
    _put(fleet, context, Image(uuid, "joined", name, _checksum(entry)))


def leave(fleet: Fleet, context: Context, image: Image) -> None:
    """Raises InUse. No record stays, so an image that is reactivated joins again."""
    if fleet.images.get(image.uuid) == image and entry_for(fleet, image):
        catalogue.delete_bitstream(fleet, context, image.bitstream)
        fleet.images.put(image.uuid, None)
