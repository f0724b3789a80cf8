"""Nova may know a host by its full name and Partita by its short one, or the other way round."""


def is_same_host(one: str, other: str) -> bool:
    """Two different full names never are."""
    short, full = sorted((one.lower(), other.lower()), key=len)
    return short in (full, full.partition(".")[0])
