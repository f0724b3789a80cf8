"""Puts OpenStack's side together for the server."""

import asyncio

from partita.openstack.api.app import Api
from partita.openstack.cloud import Cloud
from partita.openstack.events import Teller
from partita.openstack.routes import accelerators, fitness, importing, offers
from partita.openstack.side import PREFIX, Side
from partita.openstack.sweeping import Sweeper
from partita.server import wire
from partita.server.routing import routes_in
from partita.server.service import Service

ROUTES = routes_in(accelerators, fitness, importing, offers)


class OpenStack:
    prefix = PREFIX

    def __init__(self, service: Service, cloud: Cloud) -> None:
        self.side = service.sides[PREFIX] = Side(service, cloud)
        self.routes = ROUTES
        self._api = Api(self.side)

    async def answer(self, scope: wire.Scope, receive: wire.Receive, send: wire.Send) -> None:
        await self._api.answer(scope, receive, send)

    async def keep_up(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.side.keep_up())
            if nova := self.side.cloud.nova:
                tasks.create_task(Teller(self.side.ledger, nova).keep_up())
                if placement := self.side.cloud.placement:
                    sweeper = Sweeper(self.side.ledger, nova, placement, self.side.settings.sweep_seconds)
                    tasks.create_task(sweeper.keep_up())
            if self.side.mirror:
                tasks.create_task(self.side.mirror.keep_up())
