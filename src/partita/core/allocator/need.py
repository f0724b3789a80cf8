"""A request worked out against the fleet's models, leaving only the tests that each device must answer."""

from collections.abc import Collection, Iterable

from partita.core.allocator.state import Setup
from partita.core.allocator.views import EVERY_DEVICE, Filter
from partita.core.attributes import describe, passes
from partita.core.devices import Device
from partita.core.model import Bitstream, Model, Use
from partita.core.requests import Request

Profiles = frozenset[tuple[str, str]]  # model digest, profile


class Need:
    """One unit of a request. Equal requests share a Need."""

    def __init__(
        self,
        request: Request,
        use: Use | None,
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

        self._regions = {b.region for b in bitstreams if request.function in b.functions}
        self._device_keys = device_keys
        self._known = {EVERY_DEVICE.key: EVERY_DEVICE}
        for model in models:
            self._consider(model, use)

        by_filter: dict[Filter, set[tuple[str, str]]] = {}
        for digest, filters in self.filters.items():
            for profile, filter in filters.items():
                by_filter.setdefault(filter, set()).add((digest, profile))
        self.branches: dict[Filter, Profiles] = {filter: frozenset(pairs) for filter, pairs in by_filter.items()}

    def _consider(self, model: Model, use: Use | None) -> None:
        request = self.request
        names = [name for name in model.profiles if request.profile in (None, name)]
        why = f"is of a model that has no profile {request.profile}"
        if names and self.function is not None:
            names = [name for name in names if model.profiles[name].region in self._regions]
            why = f"has no region that a bitstream with {self.function} fits"
        if names and use is not None:
            names = [name for name in names if use in model.profiles[name].uses]
            why = f"cannot give it to a {'VM' if use == 'vm' else 'host'}"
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
        self.filters[model.digest] = {name: self._filter(model, name) for name in names}

    def _asks_device(self, model: Model, profile: str, key: str) -> bool:
        return key in self._device_keys and key not in model.profiles[profile].attributes

    def _filter(self, model: Model, profile: str) -> Filter:
        where = self.request.where
        filter = Filter({key: test for key, test in where.items() if self._asks_device(model, profile, key)})
        return self._known.setdefault(filter.key, filter)

    def allows(self, setup: Setup, profile: str) -> bool:
        return profile in setup.allowed and (self.function is not None or not setup.fixed)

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
