"""Any text as a name that Placement takes."""

import hashlib
import re

LONGEST_NAME = 255


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def standard(text: str) -> str:
    """Capitals, digits and `_`. Text that would lose letters by that gets its fingerprint too."""
    plain = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_").upper()
    return plain if plain and text.isascii() else f"{plain}_{fingerprint(text).upper()}".lstrip("_")


def custom(*parts: str | None) -> str:
    """A resource class or a trait."""
    name = "_".join(["CUSTOM", *(standard(part) for part in parts if part)])
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 9]}_{fingerprint(name).upper()}"
