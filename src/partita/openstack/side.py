"""All of OpenStack's side of one server."""

from collections.abc import Iterable, Sequence

from partita.core.accelerators import Group
from partita.openstack import binding
from partita.openstack.cloud import Cloud
from partita.openstack.glance.mirror import Mirror
from partita.openstack.lookups import LookUps
from partita.openstack.placement import Placement
from partita.openstack.publishing import Publisher
from partita.openstack.requests import Binding
from partita.openstack.sweeping import make_way
from partita.server.service import Service

PREFIX = "accelerator"


class Side:
    def __init__(self, service: Service, cloud: Cloud) -> None:
        self.service, self.ledger, self.cloud = service, service.ledger, cloud
        self.settings = settings = service.settings.openstack
        placement = Placement(cloud.placement) if cloud.placement else None
        self.publisher = Publisher(self.ledger, placement, settings.repair_seconds)
        self.look_ups = LookUps(self.ledger, self.publisher, settings)
        self.mirror = Mirror(service, cloud.glance) if cloud.glance else None

    async def await_images(self, groups: Iterable[Group]) -> None:
        """An image that they name may have come to Glance only just now."""
        if self.mirror:
            await self.mirror.fetch(groups, self.settings.look_up_seconds)

    async def bind(self, write: binding.Write, bindings: Sequence[Binding]) -> None:
        known = self.ledger.peek().requests
        await self.await_images(known[one.request].group for one in bindings if one.request in known)
        if self.cloud.nova:
            await make_way(self.ledger, self.cloud.nova, write, bindings)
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
