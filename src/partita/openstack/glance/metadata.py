"""An entry's facts under the keys of Cyborg's specification for bitstream images, and the other way round."""

import re
import uuid
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from partita.core.model import Bitstream
from partita.formats.bitstreams import normal_id, read_header
from partita.formats.catalogue import normal_key
from partita.formats.signatures import TrustedKeys
from partita.openstack.programs import GLANCE_ID, function_ids
from partita.server.routes.bitstreams import UploadQuery, uploaded

TAG = "FPGA"

_SIGNATURE = "bs_signature"
# What Glance itself acts on.
_GLANCES = re.compile(
    "checksum|container_format|created_at|deleted|deleted_at|direct_url|disk_format|file|id|kernel_id|locations?|"
    "min_disk|min_ram|name|owner|protected|ramdisk_id|schema|self|size|status|stores|tags|updated_at|virtual_size|"
    "visibility|os_.*|img_.*"
)
# The file states these, or they have a place of their own in the entry.
_NOT_COPIED = {
    *("bitstream_id", "bs_name", "bs_uuid", "region_uuid", "shell_id", "vendor", _SIGNATURE, GLANCE_ID),
    *("accel_function_id", "function_ids", "function_name", "function_units", "function_uuid", "functions"),
}
_LONGEST_VALUE = 1024


def as_uuid(text: str) -> str | None:
    return str(uuid.UUID(digits)) if re.fullmatch("[0-9a-f]{32}", digits := normal_id(text)) else None


def properties_of(bitstream: Bitstream) -> dict[str, str]:
    own = bitstream.properties
    names = sorted(bitstream.functions)
    ids = [as_uuid(one) or one for one in function_ids(bitstream).values()]
    region = as_uuid(bitstream.region) or bitstream.region
    standard = {
        "bs-name": bitstream.name,
        "bs-uuid": as_uuid(bitstream.id or ""),
        "vendor": own.get("vendor"),
        "board": own.get("board") or own.get("model"),
        "shell_id": region,
        "region_uuid": as_uuid(region),
        "function_name": ",".join(names),
        "function_units": ",".join(str(bitstream.functions[name]) for name in names),
        "function_uuid": ",".join(ids),
        # Cyborg looks for this one.
        "accel:function_id": ids[0] if ids else None,
        _SIGNATURE: bitstream.file.signature if bitstream.file else None,
    }
    others = {f"bs_{key}" if _GLANCES.fullmatch(key) else key: own[key] for key in own.keys() - _NOT_COPIED}
    return {key: value for key, value in (others | standard).items() if value}


def entry_of(image: Mapping[str, Any], content: bytes, trusted: TrustedKeys) -> Bitstream:
    """As an upload would make it. The image's properties fill in only what the file does not say."""
    header = read_header(content)
    given = {
        normal_key(key): value
        for key, value in image.items()
        if isinstance(value, str) and 0 < len(value) <= _LONGEST_VALUE and not _GLANCES.fullmatch(normal_key(key))
    }
    stated = {"model"} if header.model else set()
    kept = {key: given[key] for key in given.keys() - _NOT_COPIED - stated if key} | {GLANCE_ID: image["id"]}
    if not header.function_ids and (ids := given.get("function_uuid") or given.get("accel_function_id")):
        kept["function_ids"] = ",".join(map(normal_id, ids.split(",")))
    names = [] if header.functions else [one.strip() for one in given.get("function_name", "").split(",") if one]
    units = given.get("function_units", "").split(",")[: len(names)]
    query = UploadQuery(
        tag=image["tags"],
        property=[f"{key}={value}" for key, value in sorted(kept.items())],
        region=None if header.region else given.get("region_uuid") or given.get("shell_id"),
        function=[f"{name}={n or 1}" for name, n in zip_longest(names, units)],
        signature=image.get(_SIGNATURE),
    )
    return uploaded(_name_of(image), content, query, trusted)


def _name_of(image: Mapping[str, Any]) -> str:
    """Short enough for the image's UUID to be added, should the name be taken."""
    spelt = re.sub(r"[^A-Za-z0-9._-]+", "-", image.get("name") or image.get("bs-name") or "")
    return spelt.strip("._-")[:90] or f"image-{image['id'][:8]}"
