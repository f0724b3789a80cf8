"""The kubelet's services and messages, with the field numbers of k8s.io/kubelet/pkg/apis."""

from typing import Annotated

from msgspec import Struct

REGISTRATION = "pluginregistration.Registration"
DRA = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
HEALTH = "v1alpha1.DRAResourceHealth"
HEALTHY, UNHEALTHY = 1, 2


class Empty(Struct):
    pass


class PluginInfo(Struct):
    """With no endpoint, the kubelet goes on using the socket that it found."""

    type: Annotated[str, 1] = ""
    name: Annotated[str, 2] = ""
    supported_versions: Annotated[list[str], 4] = []


class RegistrationStatus(Struct):
    registered: Annotated[bool, 1] = False
    error: Annotated[str, 2] = ""


class Claim(Struct):
    namespace: Annotated[str, 1] = ""
    uid: Annotated[str, 2] = ""
    name: Annotated[str, 3] = ""


class Claims(Struct):
    """The request of both calls."""

    claims: Annotated[list[Claim], 1] = []


class Device(Struct):
    requests: Annotated[list[str], 1] = []
    pool: Annotated[str, 2] = ""
    name: Annotated[str, 3] = ""
    cdi_ids: Annotated[list[str], 4] = []


class Preparation(Struct):
    devices: Annotated[list[Device], 1] = []
    error: Annotated[str, 2] = ""


class PreparationEntry(Struct):
    uid: Annotated[str, 1]
    outcome: Annotated[Preparation, 2]


class Preparations(Struct):
    claims: Annotated[list[PreparationEntry], 1] = []


class Unpreparation(Struct):
    error: Annotated[str, 1] = ""


class UnpreparationEntry(Struct):
    uid: Annotated[str, 1]
    outcome: Annotated[Unpreparation, 2]


class Unpreparations(Struct):
    claims: Annotated[list[UnpreparationEntry], 1] = []


class DeviceId(Struct):
    pool: Annotated[str, 1] = ""
    name: Annotated[str, 2] = ""


class DeviceHealth(Struct):
    device: Annotated[DeviceId, 1]
    health: Annotated[int, 2] = 0
    updated: Annotated[int, 3] = 0
    # A kubelet of 1.34 skips it.
    message: Annotated[str, 5] = ""


class Healths(Struct):
    devices: Annotated[list[DeviceHealth], 1] = []
