"""Real Cyborg, whose fake driver gives compute1 one FPGA of 16 units."""

PROVIDER = "compute1_FakeDevice"
PROCESSES = ("cyborg", "cyborg-conductor", "cyborg-agent")


def start(cloud):
    """With an empty database, and with the catalog pointing at it."""
    services = cloud.services
    if tables := cloud.sql("select table_name from information_schema.tables where table_schema = 'cyborg'"):
        emptying = (f"delete from {name}" for [name] in tables if name != "alembic_version")
        cloud.sql(";".join(["set foreign_key_checks = 0", *emptying]), "cyborg")
    else:
        cloud.sql("create database if not exists cyborg")
        services.run("cyborg-dbsync", "--config-file", "cyborg.conf", "upgrade")
    cloud.point_catalog_at("cyborg")
    services.start(*PROCESSES)
    services.wait("cyborg")
    services.wait("cyborg-agent", lambda: cloud.providers(resources="FPGA:16"))
    services.wait("cyborg", lambda: cloud.api("cyborg").call("GET", "/deployables")["deployables"])


def stop(cloud):
    """Its database and its providers stay."""
    cloud.services.stop(*PROCESSES)
