"""The server's settings file. docs/server.md describes each field."""

from typing import Annotated

from msgspec import Meta, Struct

from partita.api import DEFAULT_PORT
from partita.core.errors import Invalid
from partita.core.names import Word
from partita.formats.paths import FilePath
from partita.ledger.store.opening import LOCK_SECONDS

Path = Annotated[FilePath, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1, le=10_000_000)]
Seconds = Annotated[float, Meta(ge=0.01, le=86400)]


class OpenStackSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """docs/openstack.md describes each field."""

    config: Path | None = None
    pin_seconds: Seconds = 60
    look_up_seconds: Seconds = 10
    look_up_hosts: Annotated[int, Meta(ge=1, le=1000)] = 8
    bind_seconds: Seconds = 30
    repair_seconds: Seconds = 60
    sweep_seconds: Seconds = 300
    glance_seconds: Seconds = 60
    glance_owners: Annotated[tuple[Word, ...], Meta(max_length=32)] = ()


class KubernetesSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """docs/kubernetes/driver.md describes each field."""

    kubeconfig: Path | None = None
    in_cluster: bool = False
    binding_conditions: bool = True
    recut_seconds: Annotated[float, Meta(ge=0, le=600)] = 3
    unprepare_seconds: Seconds = 120
    repair_seconds: Seconds = 300


class ServerSettings(Struct, frozen=True, forbid_unknown_fields=True):
    host: Word = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = DEFAULT_PORT
    tls_cert: Path | None = None
    tls_key: Path | None = None
    plain_http: bool = False
    data: Path | None = None
    db: Path | None = None
    silent_after_seconds: Annotated[float, Meta(ge=0.1, le=86400)] = 60
    build_attempts: Annotated[int, Meta(ge=1, le=100)] = 3
    hold_back_seconds: Annotated[float, Meta(ge=0, le=86400)] = 60
    history_days: Annotated[float, Meta(gt=0, le=100_000)] | None = None
    most_requests: Count = 4096
    most_waiting: Count = 20_000
    most_agents: Count = 25_000
    lock_seconds: Annotated[float, Meta(ge=0.5, le=600)] = LOCK_SECONDS
    trusted_keys: tuple[Path, ...] = ()
    openstack: OpenStackSettings = OpenStackSettings()
    kubernetes: KubernetesSettings = KubernetesSettings()

    @property
    def poll_seconds(self) -> float:
        """An agent may miss two polls before it counts as silent. Proxies cut requests that take a minute."""
        return min(self.silent_after_seconds / 3, 30)


def checked(settings: ServerSettings) -> ServerSettings:
    if settings.data and settings.db:
        raise Invalid("give `data` or `db`, not both", ("db",))
    if settings.kubernetes.kubeconfig and settings.kubernetes.in_cluster:
        raise Invalid("give `kubeconfig` or `in_cluster`, not both", ("kubernetes", "in_cluster"))
    return settings
