"""The ledger's rule as shared counters: the scheduler can pick exactly those of the parts that fit together."""

from collections.abc import Sequence
from itertools import chain, islice

from partita.core.model import Model
from partita.kubernetes.slices.abilities import CONSUMPTIONS, DEVICES_OF_CARD, Abilities
from partita.kubernetes.slices.exclusions import Counter, exclusions
from partita.kubernetes.slices.parts import Part, all_fit
from partita.kubernetes.slices.sums import sums


def counters_for(
    model: Model, parts: Sequence[Part], outside: Sequence[Part], abilities: Abilities
) -> list[Counter] | None:
    """Less what is held outside Kubernetes. None if the cluster's limits do not allow them."""
    if len(parts) <= DEVICES_OF_CARD and all_fit(model, parts, outside):
        return []
    if not abilities.counters or len(parts) > abilities.most_counted_devices:
        return None
    # Sorted, so that the order of the devices changes no counter.
    order = sorted(range(len(parts)), key=lambda i: parts[i].key)
    every = [*(parts[i] for i in order), *outside]
    found = list(islice(chain(exclusions(every), sums(model, every)), abilities.most_counters + 1))
    counters = [
        Counter(
            name,
            size - sum(amount for i, amount in takes.items() if i >= len(parts)),
            {order[i]: amount for i, amount in takes.items() if i < len(parts)},
        )
        for name, size, takes in found
    ]
    too_many = abilities.layout == "1.34" and sum(len(counter.takes) for counter in counters) > CONSUMPTIONS
    return None if too_many or len(found) > abilities.most_counters else [one for one in counters if one.takes]
