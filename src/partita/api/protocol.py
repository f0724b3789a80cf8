"""The version of the talk between agents and servers. A server speaks a range, so it is upgraded first."""

from partita.core.errors import Invalid, Rejected

HEADER = "Partita-Protocol"
# Agents speak the newest.
OLDEST, NEWEST = 1, 1


class UnsupportedProtocol(Rejected):
    code = "unsupported_protocol"


def check_version(header: str | None) -> None:
    """An agent that sends none speaks 1."""
    if header is not None and not (header.isascii() and header.isdecimal() and len(header) < 10):
        raise Invalid("expected a whole number", (HEADER,))
    version = 1 if header is None else int(header)
    if not OLDEST <= version <= NEWEST:
        spoken = f"{OLDEST} to {NEWEST}" if OLDEST < NEWEST else NEWEST
        side = "server" if version > NEWEST else "agent"
        raise UnsupportedProtocol(
            f"The agent speaks version {version} of the protocol, and this server {spoken}. Upgrade the {side}."
        )
