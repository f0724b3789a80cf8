"""Takes many pods through their lives, and judges the ledger and the cards at each step."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from cluster import judge
from cluster.objects import allocated, pod
from cluster.site import NODE
from cluster.waiting import PATIENCE


class Churn:
    """On nodes without a kubelet it calls prepare and unprepare itself. Like a controller, it replaces evicted pods."""

    def __init__(self, site, chance):
        self.site, self.chance = site, chance
        self._first_slices = site.published()
        self._slices, self._claims = site.cluster.record("resourceslices"), site.cluster.record("resourceclaims")
        # By a claim's name: the parts that its pod was given.
        self.served = {}
        self.waiting, self._holding = set(), set()
        self.evictions = 0
        self._progress = time.monotonic()

    def submit(self, **requests):
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda name: self.site.submit(name, *requests[name]), requests))
        self.waiting |= set(requests)
        self._progress = time.monotonic()

    def step(self, leaving=0.3):
        """Each pod that has its devices ends with the chance `leaving`."""
        site = self.site
        assert not judge.overlaps(judge.granted(*site.partita.claims()))
        assert not judge.overlaps(site.built())
        pods = {one["metadata"]["name"]: one for one in site.cluster.listed("pods")}
        for name in sorted(self._holding):
            assert "deletionTimestamp" not in pods[name]["metadata"], f"pod {name} was disturbed"
            if self.chance.random() < leaving:
                self._holding.remove(name)
                self._end(pods[name])
        ready = []
        for name in sorted(self.waiting):
            if name not in pods:
                self.evictions += 1
                site.cluster.create(pod(name, name))
            elif "deletionTimestamp" in pods[name]["metadata"]:
                self._end(pods[name])
            elif self._has_devices(pods[name]):
                ready.append(name)
        self._note(ready)
        assert not self.waiting or time.monotonic() < self._progress + PATIENCE, f"{sorted(self.waiting)} still wait"
        time.sleep(0.5)

    def finish(self):
        """Runs until every pod has had its devices, and has ended."""
        while self.waiting or self._holding:
            self.step(0.3 if self.waiting else 1)

    def replay(self):
        """Judges each state that the API server has had. Gives the most parts held at once, and the refusals."""
        names = self._first_slices | judge.published(event["object"] for event in self._slices)
        changes, now = [], {}
        for event in self._claims:
            name = event["object"]["metadata"]["name"]
            parts = [] if event["type"] == "DELETED" else [names[one] for one in allocated(event["object"])]
            if parts != now.get(name, []):
                now[name] = parts
                changes.append((name, parts))
        # A claim's last allocation is the one that its pod ran with. Earlier ones were vetoed or refused.
        left = Counter(name for name, parts in changes if parts)
        assert set(left) == set(self.served)
        refused, most, standing = left.total() - len(left), 0, {}
        for name, parts in changes:
            left[name] -= bool(parts)
            standing[name] = [] if left[name] else parts
            assert sorted(standing[name]) in ([], sorted(self.served[name]))
            held = [part for its in standing.values() for part in its]
            assert not judge.overlaps(held)
            most = max(most, len(held))
        return most, refused

    def _has_devices(self, its):
        node = its["spec"].get("nodeName")
        if node in (None, NODE):
            return its["status"]["phase"] == "Running"
        reply = self._call("prepare", its)
        assert reply.status_code in (200, 409, 503), reply.text
        return reply.is_success and reply.json()["state"] == "ready"

    def _note(self, ready):
        """The cards must have all that the pods hold."""
        claims = {one["name"].partition(".")[0]: one for one in self.site.partita.claims()}
        for name in ready:
            self.served[name] = judge.granted(claims[self._uid(name)])
            self.waiting.remove(name)
            self._holding.add(name)
            self._progress = time.monotonic()
        held = [part for name in self._holding for part in self.served[name]]
        assert not Counter(held) - Counter(self.site.built())

    def _end(self, its):
        delete = partial(self.site.cluster.delete, "pods", its["metadata"]["name"])
        if its["spec"].get("nodeName") not in (None, NODE):
            self._call("unprepare", its).raise_for_status()
            delete(gracePeriodSeconds=0)
        elif "deletionTimestamp" not in its["metadata"]:
            delete()

    def _call(self, what, its):
        name = its["metadata"]["name"]
        body = {"namespace": "default", "name": name, "uid": self._uid(name)}
        return self.site.partita.native.post(f"/v1/nodes/{its['spec']['nodeName']}/{what}", json=body)

    def _uid(self, name):
        return self.site.cluster.find("resourceclaims", name)["metadata"]["uid"]
