"""OpenStack Placement on PostgreSQL, with the settings that are fastest for it: candidates capped, and depth first.

It cannot express positions, so a GPU is seven units and a claim takes its profile's compute slices. A claim is what a
scheduler does: ask for candidates, and allocate one.
"""

import os
import random
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import psycopg
from rig import fleet
from rig.figures import require
from rig.processes import Store, cpu_seconds, new_store

from peers.common import Rate, free_port, placement_programs, since, started, wait_for

CLASS, UNITS = "CUSTOM_A100_SLICE", 7
HEADERS = {"X-Auth-Token": "admin", "X-Roles": "admin,service", "OpenStack-API-Version": "placement 1.39"}
SETTINGS = """\
[api]
auth_strategy = noauth2
[placement_database]
connection = {url}
[placement]
max_allocation_candidates = 32
[workarounds]
optimize_for_wide_provider_trees = true
"""
# A node is a provider, and its GPUs are the next ones. Through the API, loading would take minutes.
PROVIDERS = """
    insert into resource_providers (id, uuid, name, generation, root_provider_id, parent_provider_id, created_at)
    select root + n, gen_random_uuid(), root || '-' || n, 1, root, case when n > 0 then root end, now()
    from generate_series(1, %(nodes)s * (%(gpus)s + 1), %(gpus)s + 1) root, generate_series(0, %(gpus)s) n order by 1
"""
INVENTORIES = """
    insert into inventories
        (resource_provider_id, resource_class_id, total, reserved, min_unit, max_unit, step_size, allocation_ratio)
    select p.id, c.id, %(units)s, 0, 1, %(units)s, 1, 1 from resource_providers p, resource_classes c
    where p.parent_provider_id is not null and c.name = %(class)s
"""


@contextmanager
def _serving(store: Store) -> Iterator[tuple[httpx.Client, int]]:
    programs, settings, port = placement_programs(), store.folder / "placement.conf", free_port()
    settings.write_text(SETTINGS.format(url=store.url.replace("://", "+psycopg2://")))
    migrate = (programs / "placement-manage", "--config-file", settings, "db", "sync")
    subprocess.run(migrate, check=True, capture_output=True)
    flags = f"-b 127.0.0.1:{port} -w {os.cpu_count()} -t 0 --no-control-socket placement.wsgi.api:application"
    with (
        started(store.folder, programs / "gunicorn", *flags.split(), OS_PLACEMENT_CONFIG_DIR=str(store.folder)) as pid,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=HEADERS, trust_env=False, timeout=300) as api,
    ):
        wait_for(lambda: api.get("/"))
        yield api, pid


def _claim(api: httpx.Client, profile: str, clients: int) -> bool:
    """Several clients choose among several candidates, or they would lose races for the first."""
    asked = {"resources": f"{CLASS}:{fleet.PROFILES[profile][2]}", "limit": str(1 + 8 * (clients - 1))}
    offers = api.get("/allocation_candidates", params=asked).raise_for_status().json()["allocation_requests"]
    require(offers, "Placement's fleet is full")
    owner = {"project_id": "p", "user_id": "u", "consumer_generation": None, "consumer_type": "INSTANCE"}
    reply = api.put(f"/allocations/{uuid.uuid4()}", json=random.choice(offers) | owner)
    require(reply.status_code in (204, 409), reply.text)
    return reply.status_code == 204


def _rate(api: httpx.Client, clients: int, seconds: float, cpu: Callable[[], dict[str, float]]) -> Rate:
    profiles, before, began = fleet.profiles(), cpu(), time.perf_counter()
    asked = iter([next(profiles) for _ in range(100_000)])

    def client(_: int) -> int:
        won = 0
        while time.perf_counter() < began + seconds:
            won += _claim(api, next(asked), clients)
        return won

    with ThreadPoolExecutor(clients) as pool:
        won = sum(pool.map(client, range(clients)))
    return Rate("Placement 16", clients, won, time.perf_counter() - began, since(before, cpu()))


def measure(nodes: int, seconds: float) -> list[Rate]:
    """For each number of clients, from an empty fleet."""
    with (
        new_store(postgres=True) as store,
        _serving(store) as (api, pid),
        psycopg.connect(store.url, autocommit=True) as db,
    ):

        def cpu() -> dict[str, float]:
            return {"Placement": cpu_seconds(pid), "PostgreSQL": store.cpu()}

        api.put(f"/resource_classes/{CLASS}").raise_for_status()
        db.execute(PROVIDERS, {"nodes": nodes, "gpus": fleet.GPUS})
        db.execute(INVENTORIES, {"units": UNITS, "class": CLASS})
        db.execute("vacuum analyze")
        seen = api.get("/resource_providers", params={"resources": f"{CLASS}:{UNITS}"}).json()["resource_providers"]
        require(len(seen) == nodes * fleet.GPUS, "Placement does not see the whole fleet")
        # Warms up each worker.
        _rate(api, 4, seconds / 10, cpu)
        rates = []
        for clients in (1, 2, 4):
            db.execute("truncate allocations, consumers")
            db.execute("analyze")
            rates.append(_rate(api, clients, seconds, cpu))
            used = db.execute("select count(*), sum(used) from allocations group by resource_provider_id").fetchall()
            require(sum(count for count, _ in used) == rates[-1].claims, "Placement has lost a claim")
            require(all(units <= UNITS for _, units in used), "Placement has given out too much")
        return rates
