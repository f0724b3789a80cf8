"""Requests and replies, as bytes. Any may be lost, repeated or late, and each goes to any server."""

import asyncio

from msgspec import json

from partita.api.agents import Wanted
from partita.api.replies import Error
from partita.client.errors import Unreachable, refused

TIMEOUT = 4
LATEST = 20


class Network:
    def __init__(self, world):
        self._world = world
        # Pairs of a sender and a server that cannot reach each other.
        self.severed = []
        # In half of the runs, a sender keeps its connection for as long as that works.
        self._keeps, self._kept = world.chance.random() < 0.5, {}

    async def call(self, sender, route, name, message, reply, held=0):
        world = self._world
        server, answer = self._kept.get(sender) or world.chance.choice(world.servers), world.loop.create_future()
        if self._keeps and sender != "user":
            self._kept[sender] = server
        body = json.encode(message)
        if route == "report":
            world.judge.ordering.reported(body)

        def end(outcome):
            if not answer.done():
                answer.set_result(outcome)

        def answered(status, content):
            world.note(f"{server.name} -> {sender}: {status}", content)
            if (sender, server) in self.severed or world.faults.fires("reply-lost"):
                lose()
            else:
                world.outside.later(self._delay("reply-late"), end, (status, content))

        def lose():
            """A connection is reset, or just says no more."""
            if world.chance.random() < 0.7:
                world.outside.later(self._delay(), end, None)

        def deliver(to, answered):
            if (sender, to) in self.severed or not to.is_serving:
                lose()
            else:
                world.note(f"{sender} -> {to.name}: {route} {name}", body)
                to.handle(route, name, body, answered)

        if world.faults.fires("request-lost"):
            lose()
        else:
            world.outside.later(self._delay("request-late"), deliver, server, answered)
        if world.faults.fires("request-repeated"):
            world.outside.later(self._lateness(), deliver, world.chance.choice(world.servers), lambda *_: None)
        timer = asyncio.get_running_loop().call_later(TIMEOUT + held, end, None)
        try:
            outcome = await answer
        finally:
            timer.cancel()
        if outcome is None:
            self._kept.pop(sender, None)
            raise Unreachable("no answer came")
        status, content = outcome
        if status >= 400:
            raise refused(status, json.decode(content, type=Error))
        return json.decode(content, type=reply)

    def _delay(self, fault=None):
        return self._lateness() if self._world.faults.fires(fault) else self._world.chance.uniform(0.0005, 0.01)

    def _lateness(self):
        return self._world.chance.uniform(0, self._world.chance.choice([0.1, 2, LATEST]))


class Link:
    """An agent's."""

    def __init__(self, network, sender):
        self._network, self._sender = network, sender

    async def join(self, node, message):
        return await self._network.call(self._sender, "join", node, message, Wanted)

    async def report(self, node, message):
        return await self._network.call(self._sender, "report", node, message, Wanted)

    async def poll(self, node, message, period):
        return await self._network.call(self._sender, "poll", node, message, Wanted, period)

    async def add_model(self, model):
        await self._network.call(self._sender, "add_model", "", model, bool)
