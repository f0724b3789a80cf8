"""All that one server does for one cluster."""

import asyncio

from partita.kubernetes.answers import Answers
from partita.kubernetes.api import Api
from partita.kubernetes.chores import longer
from partita.kubernetes.claims import Claims
from partita.kubernetes.cluster import Cluster
from partita.kubernetes.publishing import Publisher
from partita.ledger.ledger import Ledger
from partita.server.settings import KubernetesSettings

_LEARNING, _SWEEPING = "reading the cluster's abilities", "looking for claims whose pods are gone"


class Driver:
    def __init__(self, ledger: Ledger, api: Api, settings: KubernetesSettings) -> None:
        self.ledger = ledger
        self.cluster = Cluster(api, settings)
        self.publisher = Publisher(ledger, self.cluster)
        self.answers = Answers(ledger, self.cluster, self.publisher)
        self.claims = Claims(ledger, self.cluster, self.answers)

    async def keep_up(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for one in (self.cluster, self.publisher, self.claims.chores):
                tasks.create_task(one.keep_up())
            tasks.create_task(self._learn())
            tasks.create_task(self._repair())

    async def _learn(self) -> None:
        cluster, pause = self.cluster, 0.0
        while True:
            cluster.doubted.clear()
            before = cluster.abilities
            with cluster.troubles.noted(_LEARNING):
                await cluster.learn()
            if _LEARNING in cluster.troubles.causes:
                await asyncio.sleep(pause := longer(pause))
                continue
            pause = 0
            if cluster.abilities != before:
                self.publisher.look_at_all()
            await cluster.doubted.wait()

    async def _repair(self) -> None:
        """Whatever event was lost, this finds its effect."""
        cluster = self.cluster
        while True:
            if not cluster.is_known:
                await asyncio.sleep(0.1)
                continue
            with cluster.troubles.noted(_SWEEPING):
                await self.claims.sweep()
            await asyncio.sleep(cluster.settings.repair_seconds)
            self.publisher.look_at_all()
            for mirror in cluster.mirrors:
                mirror.doubt()
