"""Which Node of Kubernetes a node is. One side may have the short name, and the other the full one."""

from collections.abc import Iterator

from partita.core.fleet import Fleet
from partita.kubernetes.mirror import Mirror
from partita.kubernetes.objects import Host


def _short(name: str) -> str:
    return name.partition(".")[0]


def nodes_like(fleet: Fleet, host: str) -> Iterator[str]:
    """Two different full names are never alike."""
    yield from (name for name in dict.fromkeys((host, _short(host))) if name in fleet.nodes)
    if "." not in host:
        yield from fleet.nodes.irange(f"{host}.", f"{host}/")


class Hosts:
    def __init__(self, mirror: Mirror[Host]) -> None:
        self._all = mirror.items
        self._by_short: dict[str, set[str]] = {}
        mirror.listeners.append(self._note)

    def _note(self, old: Host | None, new: Host | None) -> None:
        if new:
            self._by_short.setdefault(_short(new.name), set()).add(new.name)
        elif old:
            self._by_short[_short(old.name)].discard(old.name)
            if not self._by_short[_short(old.name)]:
                del self._by_short[_short(old.name)]

    def of(self, fleet: Fleet, node: str) -> Host | None:
        """None also if there is any doubt, since pods would be sent to the wrong machine."""
        if node in self._all:
            return self._all[node]
        alike = [
            name
            for name in self._by_short.get(_short(node), ())
            if name not in fleet.nodes and node in nodes_like(fleet, name)
        ]
        if len(alike) == 1 and [one for one in nodes_like(fleet, alike[0]) if one not in self._all] == [node]:
            return self._all[alike[0]]
        return None
