"""Projects and tokens, as the ledger stores them, and as an admin asks for them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from partita.core.errors import Rejected
from partita.core.names import Name, NodeName

Role = Literal["admin", "reader", "member", "agent", "join"]
TokenName = Annotated[str, Meta(pattern=r"^(agent~)?[A-Za-z0-9][A-Za-z0-9._-]{0,252}$(?!\n)")]
Hash = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$(?!\n)", description="The token's SHA-256, in hexadecimal.")]

LONGEST_LIFE = 100 * 365 * 86400


class Unauthorized(Rejected):
    """There is no token, or none that is good now."""

    code = "unauthorized"


class Forbidden(Rejected):
    """The token is good, but not for this."""

    code = "forbidden"


class Revoked(Rejected):
    """An agent offers a token that was revoked. It has to make another."""

    code = "revoked"


class Project(Struct, frozen=True, omit_defaults=True):
    name: str
    # Whether its members may have regions and whole FPGAs, to program for themselves.
    raw: bool = False


class Token(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    role: Role
    hash: str
    created: float = 0
    expires: float | None = None
    project: str | None = None
    node: str | None = None
    # Of a join token: how many are left.
    uses: int | None = None
    # Only a node's is kept once revoked, so that no join token but one made for that node replaces it.
    revoked: bool = False

    @property
    def holder(self) -> str:
        """For the history."""
        return f"agent of {self.node}" if self.role == "agent" else self.name


class ProjectSpec(Struct, frozen=True, forbid_unknown_fields=True):
    raw: Annotated[bool, Meta(description="Members may have regions and whole FPGAs to program themselves.")] = False


class NewProject(ProjectSpec, frozen=True, kw_only=True):
    name: Name


class TokenSpec(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    role: Role
    name: Annotated[Name, Meta(description="Needed, but for an agent's, which is named after its node.")] | None = None
    project: Annotated[Name, Meta(description="A member's project.")] | None = None
    node: Annotated[NodeName, Meta(description="An agent's node, or the only one that may join.")] | None = None
    seconds: (
        Annotated[float, Meta(gt=0, le=LONGEST_LIFE, description="Its life. By default no end, or a day for `join`.")]
        | None
    ) = None
    uses: Annotated[int, Meta(ge=1, le=1_000_000, description="For `join`. By default 1.")] | None = None


class Enrolment(Struct, frozen=True, forbid_unknown_fields=True):
    """The agent makes its own token, and has stored it before it sends this."""

    hash: Hash


def agent_token_name(node: str) -> str:
    """No name that an admin chooses has a tilde."""
    return f"agent~{node}"
