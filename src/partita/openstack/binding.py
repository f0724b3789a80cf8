"""A bind, which refuses whatever can be known to fail: Nova takes a later failure less well."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from partita.core.changes import Context
from partita.core.errors import NoCapacity
from partita.core.fleet import Fleet
from partita.ledger.ledger import Ledger
from partita.openstack import requests
from partita.openstack.cloud import CloudError
from partita.openstack.demand import end_pin
from partita.openstack.publishing import Publisher
from partita.openstack.requests import Binding

# Runs a command as the caller, once it has checked the caller's rights in the same transaction.
Write = Callable[[Callable[[Fleet, Context], None]], Awaitable[None]]

_LOOK_AGAIN_SECONDS = 0.05


async def bind(ledger: Ledger, publisher: Publisher, write: Write, bindings: Sequence[Binding], seconds: float) -> None:
    """If a provider has no unit, other capacity of its host is cut for it, and clean-ups get `seconds` to end."""

    def command(fleet: Fleet, context: Context) -> None:
        fresh = [one for one in bindings if not requests.request_of(fleet, one.request).claim]
        requests.bind(fleet, context, bindings)
        nodes = ((fleet.requests[one.request].device_profile, fleet.providers[one.provider].node) for one in fresh)
        for profile, node in dict.fromkeys(nodes):
            end_pin(fleet, profile, context.who, node)

    with suppress(NoCapacity):
        return await write(command)
    fleet = await ledger.recent()
    asked: dict[str, Counter[str]] = {}
    for one in bindings:
        if requests.request_of(fleet, one.request).twin is None:
            asked.setdefault(requests.provider_of(fleet, one).node, Counter())[one.provider] += 1
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while True:
                was_clearing = _is_clearing(await ledger.recent(), list(asked))
                for node, counts in asked.items():
                    with suppress(CloudError):
                        await publisher.sync(node, counts)
                if not was_clearing:
                    break
                with suppress(NoCapacity):
                    return await write(command)
                while _is_clearing(await ledger.recent(), list(asked)):  # noqa: ASYNC110
                    await asyncio.sleep(_LOOK_AGAIN_SECONDS)
    return await write(command)


def _is_clearing(fleet: Fleet, nodes: Sequence[str]) -> bool:
    grants = (grant for name in nodes if fleet.node(name).live for grant in fleet.nodes[name].grants.values())
    return any((grant.releasing or fleet.claims[grant.claim].preloads) and not grant.trouble for grant in grants)
