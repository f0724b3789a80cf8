"""What the kubelet plugin and the server say to each other. The plugin sends its agent's token.

`POST /v1/nodes/{name}/prepare?wait=S` takes a `ResourceClaimRef` and answers with `Prepared`. A refusal is an error.
`POST /v1/nodes/{name}/unprepare` takes the same, and answers 204, also for a claim that it does not know.
`GET /v1/nodes/{name}/published` answers with `PublishedDevices`. All three may be repeated.
"""

from msgspec import Struct

from partita.api.agents import ClaimName
from partita.api.replies import Grant
from partita.core.names import Name, NodeName

DRIVER = "partita.dev"


class ResourceClaimRef(Struct, frozen=True, forbid_unknown_fields=True):
    namespace: Name
    name: NodeName
    uid: Name


class PreparedDevice(Struct, frozen=True):
    # As the ResourceClaim's allocation names them.
    pool: str
    name: str
    requests: list[str]
    grant: Grant


class Prepared(Struct, frozen=True):
    """The pod may start only if `state` is `ready`. Otherwise the wait ran out, and asking again may help."""

    state: str
    cause: str | None
    # The ledger's. Its name starts with the UID, and may have more.
    claim: ClaimName
    devices: list[PreparedDevice]


class PublishedDevices(Struct, frozen=True):
    pool: str
    # The names in the ResourceSlices, by the id of the device that they are cut from.
    devices: dict[str, list[str]]
