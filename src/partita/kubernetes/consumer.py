"""Puts Kubernetes' side together for the server."""

from partita.api.replies import Error
from partita.core.pools import KUBERNETES
from partita.kubernetes import routes
from partita.kubernetes.api import Api
from partita.kubernetes.driver import Driver
from partita.server import wire
from partita.server.routing import routes_in
from partita.server.service import Service

ROUTES = routes_in(routes)


class Kubernetes:
    prefix = KUBERNETES

    def __init__(self, service: Service, api: Api | None) -> None:
        self.routes = ROUTES
        self.driver = Driver(service.ledger, api, service.settings.kubernetes) if api else None
        service.sides[KUBERNETES] = self.driver

    async def answer(self, scope: wire.Scope, receive: wire.Receive, send: wire.Send) -> None:
        await wire.reply(scope, send, 404, Error("not_found", "There is no such route. Try /v1/kubernetes."))

    async def keep_up(self) -> None:
        if self.driver:
            try:
                await self.driver.keep_up()
            finally:
                await self.driver.cluster.api.close()
