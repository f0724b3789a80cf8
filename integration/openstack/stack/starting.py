"""Makes a stack in an empty folder."""

import os
from concurrent.futures import ThreadPoolExecutor

from stack.configuration import DATABASES, HOSTS, PASSWORD, PORTS, URLS, USERS, database, write_files
from stack.services import is_listening

IMAGE = "00000000-0000-4000-8000-000000000001"
_CATALOG = {
    "placement": "placement",
    "glance": "image",
    "nova": "compute",
    "neutron": "network",
    "partita": "accelerator",
}


def start(cloud):
    folder, services = cloud.folder, cloud.services
    busy = [port for port in PORTS.values() if is_listening(port)]
    assert not busy, f"the ports {busy} are in use. Is another stack up?"
    for name in ("mariadb", "guests"):
        (folder / name).mkdir(parents=True)
    write_files(folder)
    services.start("epmd", "mariadb", "neutron")
    services.wait("epmd")
    services.start("rabbitmq")
    services.wait("mariadb")
    cloud.sql(";".join(f"create database {name}" for name in DATABASES))
    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(step, cloud) for step in (_keystone, _nova, _placement, _glance)]:
            job.result()
    services.wait("rabbitmq")
    services.start("nova", "nova-conductor", "nova-scheduler", *(f"nova-{node}" for node in HOSTS))
    _add_image(cloud)
    for node, host in HOSTS.items():
        services.wait(f"nova-{node}", lambda host=host: cloud.providers(name=host, required="COMPUTE_ACCELERATORS"))
    services.run("nova-manage", "--config-file", "nova.conf", "cell_v2", "discover_hosts")
    nova = cloud.api("nova")
    services.wait("nova-scheduler", lambda: nova.call("GET", "/os-services", binary="nova-scheduler")["services"])


def _keystone(cloud):
    def manage(*words):
        cloud.services.run("keystone-manage", "--config-file", "keystone.conf", *words)

    manage("db_sync")
    manage("fernet_setup", "--keystone-user", os.getuid(), "--keystone-group", os.getgid())
    options = {"password": PASSWORD, "region-id": "RegionOne", "public-url": URLS["keystone"]}
    manage("bootstrap", *(f"--bootstrap-{name}={value}" for name, value in options.items()))
    cloud.services.start("keystone")
    cloud.services.wait("keystone")
    keystone = cloud.api("keystone")

    def make(kind, **fields):
        return keystone.call("POST", f"/{kind}s", {kind: fields})[kind]["id"]

    roles = {role["name"]: role["id"] for role in keystone.call("GET", "/roles")["roles"]}
    users = {user: its for user, its in USERS.items() if user != "admin"}
    projects = {name: make("project", name=name, domain_id="default") for name in {name for name, _ in users.values()}}
    for name, (project, granted) in users.items():
        user = make("user", name=name, password=PASSWORD, domain_id="default")
        for role in granted:
            keystone.call("PUT", f"/projects/{projects[project]}/users/{user}/roles/{roles[role]}")
    for name, kind in _CATALOG.items():
        service = make("service", name=name, type=kind)
        make("endpoint", service_id=service, interface="public", url=URLS[name], region_id="RegionOne")


def _nova(cloud):
    for words in (
        ["api_db", "sync"],
        ["cell_v2", "map_cell0", "--database_connection", database("nova_cell0")],
        ["cell_v2", "create_cell", "--name", "cell1"],
        ["db", "sync"],
    ):
        cloud.services.run("nova-manage", "--config-file", "nova.conf", *words)


def _placement(cloud):
    cloud.services.run("placement-manage", "--config-file", "placement.conf", "db", "sync")
    cloud.services.start("placement")
    cloud.services.wait("placement")


def _glance(cloud):
    cloud.services.run("glance-manage", "--config-file", "glance-api.conf", "db", "sync")
    cloud.services.start("glance")
    cloud.services.wait("glance")


def _add_image(cloud):
    glance = cloud.api("glance")
    image = {"id": IMAGE, "name": "guest", "visibility": "public", "disk_format": "raw", "container_format": "bare"}
    glance.call("POST", "/v2/images", image)
    headers = {"Content-Type": "application/octet-stream"}
    glance.put(f"/v2/images/{IMAGE}/file", content=bytes(4096), headers=headers).raise_for_status()
