"""A request worked out against the fleet's models, leaving only the tests that each device must answer."""

from collections.abc import Collection, Iterable
from copy import copy

from partita.core.allocator.state import FUNCTION, PROFILE, Setup
from partita.core.allocator.views import EVERY_DEVICE, Filter
from partita.core.attributes import describe, passes
from partita.core.devices import Device
from partita.core.model import Bitstream, Model, Use
from partita.core.requests import Request

Profiles = frozenset[tuple[str, str]]  # model digest, profile
Size = tuple[float, float, str]


def size_of(model: Model, profile: str) -> Size:
    """Orders profiles as the contract does for a request that names none."""
    share, counters = model.sizes[profile]
    return float(share), float(counters), profile


class Need:
    """One unit of a request. Equal requests share a Need."""

    def __init__(
        self,
        request: Request,
        use: Use | None,
        raw: bool,
        models: Iterable[Model],
        bitstreams: Iterable[Bitstream],
        device_keys: Collection[str],
    ) -> None:
        self.request = request
        self.function = request.function
        # Neither profile nor function: the smallest that passes.
        self.open = request.profile is None and request.function is None
        self.kinds: set[str] = set()
        # By model digest: the profiles that could pass and their filters, or why none can.
        self.filters: dict[str, dict[str, Filter]] = {}
        self.unfit: dict[str, str] = {}

        self._sizes: dict[tuple[str, str], Size] = {}
        self._slots: dict[tuple[str, str], int] = {}
        self._bitstreams = [b for b in bitstreams if request.function in b.functions]
        self._device_keys = device_keys
        self._known = {EVERY_DEVICE.key: EVERY_DEVICE}
        for model in models:
            self._consider(model, use, raw)
        self._summarise()

    def _summarise(self) -> None:
        # What the rooms call it, if it has only one name there.
        names = {FUNCTION + self.function if self.function else PROFILE + name for _, name in self._sizes}
        self.room = names.pop() if len(names) == 1 else None
        # The fewest that one unit takes. A function's unit may be free in a region that is held already.
        self.slots = 0 if self.function else min((self._slots[pair] for pair in self._sizes), default=0)
        by_filter: dict[Filter, set[tuple[str, str]]] = {}
        for digest, filters in self.filters.items():
            for profile, filter in filters.items():
                by_filter.setdefault(filter, set()).add((digest, profile))
        self.branches: dict[Filter, Profiles] = {filter: frozenset(pairs) for filter, pairs in by_filter.items()}

    def sizes(self) -> list[Size]:
        return sorted(set(self._sizes.values()))

    def between(self, low: Size, high: Size) -> "Need":
        """The same need, with only the profiles of these sizes."""
        need = copy(self)
        need._sizes = {pair: size for pair, size in self._sizes.items() if low <= size <= high}
        need.filters = {}
        for digest, profile in need._sizes:
            need.filters.setdefault(digest, {})[profile] = self.filters[digest][profile]
        need._summarise()
        return need

    def _consider(self, model: Model, use: Use | None, raw: bool) -> None:
        request = self.request
        names = [name for name in model.profiles if request.profile in (None, name)]
        why = f"has no profile {request.profile}"
        if names and self.function is not None:
            names = [name for name in names if any(b.fits(model.profiles[name]) for b in self._bitstreams)]
            why = f"has no region that could hold {self.function}"
        if names and use is not None:
            names = [name for name in names if use in model.profiles[name].uses]
            why = f"cannot give that to a {'VM' if use == 'vm' else 'host'}"
        if names and not raw and self.function is None:
            names = [name for name in names if not model.is_raw(name)]
            why = "is an FPGA, of which this claim may have only functions"
        for key, test in request.where.items():
            if not names:
                break
            names = [
                name
                for name in names
                if self._asks_device(model, name, key)
                or passes(test, model.profiles[name].attributes.get(key, model.attribute(key)))
            ]
            why = f"does not pass {describe(key, test)}"
        if not names:
            self.unfit[model.digest] = why
            return
        self.kinds.add(model.kind)
        self._slots |= {(model.digest, n): model.profiles[n].size if model.profiles[n].starts else 0 for n in names}
        self._sizes.update({(model.digest, name): size_of(model, name) for name in names})
        self.filters[model.digest] = {name: self._filter(model, name) for name in names}

    def _asks_device(self, model: Model, profile: str, key: str) -> bool:
        return key in self._device_keys and key not in model.profiles[profile].attributes

    def _filter(self, model: Model, profile: str) -> Filter:
        where = self.request.where
        filter = Filter({key: test for key, test in where.items() if self._asks_device(model, profile, key)})
        return self._known.setdefault(filter.key, filter)

    def allows(self, setup: Setup, profile: str) -> bool:
        if self.function is not None:
            return profile in setup.images.get(self.function, ())
        return profile in setup.allowed and not setup.fixed

    def profiles(self, device: Device) -> list[str]:
        """The profiles by which an open device could serve this need, if it has room."""
        if device.stock is None:
            return []
        setup = device.stock.state.setup
        return [
            profile
            for profile, filter in self.filters.get(device.model.digest, {}).items()
            if self.allows(setup, profile) and (filter is EVERY_DEVICE or filter.passes(device))
        ]
