"""All of OpenStack's side of one server."""

from collections.abc import Sequence

from partita.openstack import binding
from partita.openstack.cloud import Cloud
from partita.openstack.lookups import LookUps
from partita.openstack.placement import Placement
from partita.openstack.publishing import Publisher
from partita.openstack.requests import Binding
from partita.server.service import Service

PREFIX = "accelerator"


class Side:
    def __init__(self, service: Service, cloud: Cloud) -> None:
        self.service, self.ledger, self.cloud = service, service.ledger, cloud
        self.settings = settings = service.settings.openstack
        placement = Placement(cloud.placement) if cloud.placement else None
        self.publisher = Publisher(self.ledger, placement, settings.repair_seconds)
        self.look_ups = LookUps(self.ledger, self.publisher, settings)

    async def bind(self, write: binding.Write, bindings: Sequence[Binding]) -> None:
        await binding.bind(self.ledger, self.publisher, write, bindings, self.settings.bind_seconds)

    async def keep_up(self) -> None:
        try:
            await self.publisher.keep_up()
        finally:
            self.look_ups.stop()


def side_of(service: Service) -> Side:
    side = service.sides[PREFIX]
    assert isinstance(side, Side)
    return side
