"""Rule 2, as seen from the wire and the rows: neither side goes back to an older message."""

import json

_RULE = "older messages are ignored"


class Ordering:
    def __init__(self, world):
        self._world = world
        # By session: the newest wanted state that it has named, and the numbers of its reports with each digest.
        self._seen, self._reports = {}, {}
        # By session: the oldest report that the ledger's devices can be from.
        self._taken = {}

    def reported(self, body):
        report = json.loads(body)
        sender = report["sender"]
        session, seen = sender["session"], (sender["seen"]["epoch"], sender["seen"]["number"])
        if seen < self._seen.get(session, seen):
            self._world.fail(_RULE, f"an agent went back from the wanted state {self._seen[session]} to {seen}")
        self._seen[session] = seen
        self._reports.setdefault((session, report["digest"]), []).append(sender["sequence"])

    def committed(self, rows):
        before, self._taken = self._taken, {}
        for name, node in rows.nodes.items():
            if "digest" in node:
                session = node["binding"]["session"]
                least = before.get(session, 0)
                numbers = [number for number in self._reports[session, node["digest"]] if number >= least]
                if not numbers:
                    self._world.fail(_RULE, f"the ledger went back to a report of {name} from before number {least}")
                self._taken[session] = min(numbers, default=least)

    def restored(self):
        self._taken = {}
