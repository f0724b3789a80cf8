"""Names in Kubernetes. Each follows from what it names and nothing else, so none is stored."""

import re
from base64 import b32encode
from functools import lru_cache
from hashlib import sha256

from msgspec import json

from partita.kubernetes.slices.parts import Part, Shape

DRIVER = "partita.dev"
# The conditions of an allocated device, and the key of a closed card's taint.
GRANTED, REFUSED, TAINT = f"{DRIVER}/granted", f"{DRIVER}/refused", f"{DRIVER}/closed"

_NUMBER = "0|[1-9][0-9]{0,3}"
_DEVICE = re.compile(rf"(.+)-(?:at|n)({_NUMBER})(?:-u({_NUMBER}))?")
_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")


def digest(*content: object) -> str:
    return b32encode(sha256(json.encode(content)).digest()[:5]).decode().lower()


def spelt(text: str, most: int) -> str:
    """For people to read. Different texts can be spelt alike."""
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:most].rstrip("-") or "x"


def _card(card_id: str) -> str:
    """The ids of a node's cards differ at their ends."""
    return spelt(card_id[-16:], 16)


@lru_cache(maxsize=16_384)
def stem(card_id: str, shape: Shape) -> str:
    """At most 51 characters, which leaves room for a place and a unit."""
    words = f"{_card(card_id)}-{spelt(shape.function or shape.profile, 25)}"
    return f"{words}-{digest(card_id, *shape)}"


def device_name(card_id: str, part: Part) -> str:
    place = f"at{part.number}" if part.shape.positioned else f"n{part.number}"
    return f"{stem(card_id, part.shape)}-{place}" + ("" if part.unit is None else f"-u{part.unit}")


def split(name: str) -> tuple[str, int, int | None] | None:
    """The stem, the start or instance, and the unit."""
    match = _DEVICE.fullmatch(name)
    return (match[1], int(match[2]), int(match[3]) if match[3] else None) if match else None


def set_name(card_id: str, index: int) -> str:
    return f"{_card(card_id)}-{digest(card_id)}-{index}"


def is_node_name(name: str) -> bool:
    return _SUBDOMAIN.fullmatch(name) is not None


def slice_name(node: str, kind: str, index: int) -> str:
    """Later schedulers sort slices by name."""
    short = node if len(node) <= 220 else f"{node[:210].rstrip('.-')}-{digest(node)}"
    return f"{short}-{DRIVER}-{kind}-{index:04}"
