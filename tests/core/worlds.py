"""Random models, fleets and claims, with a record of them that is kept apart from the fleet's own."""

from random import Random

from core.oracle import Card
from msgspec.structs import replace

from partita.core.attributes import Bounds
from partita.core.catalogue import add_bitstreams, add_model
from partita.core.inventory import DeviceReport, Foreign, Loaded
from partita.core.model import Bitstream, Model, Profile
from partita.core.offline import OfflineFleet
from partita.core.requests import ClaimSpec, Request

PROFILES, FUNCTIONS, REGIONS = "abcde", ("f", "g", "h"), ("r", "s")
VALUES = {
    "numa": [0, 1, 2],
    "memory": ["1Gi", 2**30, "2Gi", "4Gi"],
    "tags": ["x", ["x"], ["x", "y"], ["y", "z"]],
}


class World:
    def __init__(self, seed, nodes=3, devices=3):
        self.random = Random(seed)
        self.most_devices = devices
        self.offline = OfflineFleet([], [], {})
        self.fleet = self.offline.fleet
        self.models, self.bitstreams, self.reports, self.claims = {}, [], {}, []
        self.fpgas = self.chance(0.6)
        for i in range(self.random.randint(1, 3)):
            self.add_model(self.model(f"m{i}"))
        for _ in range(self.random.randint(1, 4) if self.fpgas else 0):
            self.add_bitstream()
        for n in range(self.random.randint((nodes + 1) // 2, nodes)):
            self.report(f"n{n}", [self.device(f"d{d}") for d in range(self.random.randint(1, devices))])

    def chance(self, p):
        return self.random.random() < p

    def some(self, items, least=1, most=3):
        return self.random.sample(list(items), self.random.randint(least, min(most, len(items))))

    def attributes(self, p):
        return {key: self.random.choice(values) for key, values in VALUES.items() if self.chance(p)}

    def profile(self, slots, counters):
        pick = self.random.choice
        size = self.random.randint(1, min(slots, 3))
        starts = tuple(self.some(range(slots - size + 1), 1, 4)) if self.chance(0.7) else ()
        return Profile(
            layout=pick(["one", "one", "one", "two"]),
            size=size if starts else 1,
            starts=starts,
            max=pick([None, None, None, 1, 2] if starts else [None, 1, 2, 3]),
            consumes={c: self.random.randint(1, min(n, 2)) for c, n in counters.items() if self.chance(0.5)},
            region=pick(REGIONS) if self.fpgas and self.chance(0.7) else None,
            uses=pick([("host", "vm")] * 6 + [("host",), ("vm",)]),
            attributes=self.attributes(0.2),
        )

    def model(self, name):
        slots = self.random.randint(2, 6)
        counters = {counter: self.random.randint(1, 4) for counter in self.some("uv", 0)}
        profiles = {p: self.profile(slots, counters) for p in self.some(PROFILES, 2, 4)}
        return Model(name, "nic" if self.chance(0.06) else "card", self.attributes(0.5), slots, counters, profiles)

    def add_model(self, model):
        self.models[model.digest] = model
        add_model(self.fleet, self.offline.context, model)

    def add_bitstream(self):
        functions = {function: self.random.randint(1, 3) for function in self.some(FUNCTIONS, 1, 2)}
        self.bitstreams.append(Bitstream(f"b{len(self.bitstreams)}", self.random.choice(REGIONS), functions))
        add_bitstreams(self.fleet, self.offline.context, self.bitstreams[-1:])

    def device(self, name):
        model = self.random.choice(list(self.models.values()))
        places = [(p, start) for p, profile in model.profiles.items() for start in profile.starts or [None]]
        loaded = {
            (p, start, 0 if start is not None else self.random.randrange(2)): self.random.choice(self.bitstreams).name
            for p, start in self.some(places, 0, 4)
            if model.profiles[p].region
        }
        return DeviceReport(
            name,
            name,
            model.digest,
            self.attributes(0.6),
            health="failed" if self.chance(0.05) else "ok",
            managed=self.chance(0.95),
            pool="other" if self.chance(0.02) else "native",
            layouts=tuple(self.some(model.layouts)) if self.chance(0.15) else None,
            programming="fixed" if loaded and self.chance(0.25) else "on-demand",
            layout=self.random.choice(model.layouts) if not loaded and self.chance(0.3) else None,
            loaded=tuple(Loaded(p, image, start, instance) for (p, start, instance), image in loaded.items()),
            foreign=(Foreign(*self.random.choice(places)),) if self.chance(0.1) else (),
        )

    def card(self, node, report):
        grants = [g for claim in self.claims for g in claim.grants if (g.node, g.device_id) == (node, report.id)]
        return Card(report, self.models[report.model], self.bitstreams, grants)

    def cards(self, node):
        return [self.card(node, report) for report in self.reports[node]]

    def report(self, node, reports):
        self.reports[node] = [self._possible(self.card(node, report)) for report in reports]
        self.offline.report(node, self.reports[node])

    def _possible(self, card):
        """The report without the loaded regions that hardware could not keep beside the rest."""
        parts, loaded = card.parts or (), []
        for entry in card.report.loaded:
            place = (entry.profile, entry.start, entry.instance)
            if not card.exists(*place[:2]) or not card.model.profiles[entry.profile].region:
                continue
            more = parts if any(part[:3] == place for part in parts) else (*parts, card.part(*place))
            if card.legal(more) and entry.instance < card.limit(entry.profile):
                parts = more
                loaded.append(entry)
        return replace(card.report, loaded=tuple(loaded))

    def granted(self, claim):
        """As an agent would, report the regions as built; but sometimes late."""
        self.claims.append(claim)
        node, reports = claim.grants[0].node, []
        for report in self.reports[node]:
            loaded = {(entry.profile, entry.start, entry.instance): entry for entry in report.loaded}
            for g in claim.grants:
                if g.device_id == report.id and g.function and self.chance(0.8):
                    place = (g.partition.profile, g.partition.start, g.instance)
                    loaded[place] = Loaded(place[0], g.bitstream, *place[1:])
            reports.append(replace(report, loaded=tuple(loaded.values())))
        self.report(node, reports)

    def release(self):
        if self.claims:
            claim = self.claims.pop(self.random.randrange(len(self.claims)))
            node = claim.grants[0].node
            self.offline.release(claim)
            self.report(node, self.reports[node])

    def disturb(self):
        node = self.random.choice(list(self.reports))
        reports = {report.id: report for report in self.reports[node]}
        name = f"d{self.random.randrange(self.most_devices)}"
        old = reports.get(name)
        change = self.random.choice(["attributes", "health", "model", "remove", "swap", "bitstream"])
        if old is None or change == "swap":
            reports[name] = self.device(name)
        elif change == "attributes":
            reports[name] = replace(old, attributes=self.attributes(0.6))
        elif change == "health":
            reports[name] = replace(old, health="ok" if old.health == "failed" else "failed")
        elif change == "model":
            model = self.models[old.model]
            profiles = {**model.profiles, self.random.choice(PROFILES): self.profile(model.slots, model.counters)}
            self.add_model(model := replace(model, profiles=profiles, attributes=self.attributes(0.5)))
            reports[name] = replace(old, model=model.digest, layouts=None, layout=None)
        elif change == "remove":
            del reports[name]
        elif self.fpgas:
            self.add_bitstream()
        self.report(node, reports.values())

    def where(self):
        key = self.random.choice(list(VALUES))
        value, other = (self.random.choice([v for v in VALUES[key] if not isinstance(v, list)]) for _ in range(2))
        tests = [value, Bounds(none_of=value), Bounds(one_of=[value, other])]
        tests += [] if key == "tags" else [Bounds(min=value), Bounds(max=value)]
        if self.chance(0.15):
            return self.random.choice([{"kind": "card"}, {"model": "m0"}])
        return {key: self.random.choice(tests)}

    def request(self, most):
        profile = self.random.choice(list(self.random.choice(list(self.models.values())).profiles))
        what = self.random.choice([{"profile": profile}, {"profile": profile}, {}])
        if self.fpgas and self.chance(0.5):
            function = self.random.choice(list(self.random.choice(self.bitstreams).functions))
            what = {"function": function, "profile": profile if self.chance(0.15) else None}
        where = {key: test for _ in range(2) if self.chance(0.2) for key, test in self.where().items()}
        return Request(**what, count=self.random.randint(1, most), where=where)

    def spec(self):
        shape = self.random.choice([(1,), (1,), (4,), (2, 2), (3, 2), (2, 2, 1), (1, 1, 1, 1)])
        keys = self.random.sample(["device", "device", "numa", "memory", "tags"], 2)
        return ClaimSpec(
            tuple(map(self.request, shape)),
            nodes=tuple(self.some(self.reports)) if self.chance(0.2) else None,
            same=(keys[0],) if self.chance(0.15) else (),
            distinct=(keys[1],) if self.chance(0.15) and keys[0] != keys[1] else (),
            policy="spread" if self.chance(0.2) else "pack",
            use=self.random.choice([None] * 6 + ["host", "vm"]),
        )
