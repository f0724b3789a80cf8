"""`partita openstack check` against the real services."""

import json

from stack.fleets import A, gpus


def check(partita, config, *more):
    done = partita.run("openstack", "check", "--json", "--config", config, *more, check=False)
    assert "local-test" not in done.stdout + done.stderr
    found = [one for one in json.loads(done.stdout)["items"] if one["level"] != "ok"]
    assert done.returncode == any(one["level"] == "fix" for one in found), done.stderr
    return [f"{one['level']}: {one['text']}" for one in found]


def test_it_passes_the_stack_and_finds_what_is_then_spoilt(compute, tmp_path):
    partita = compute.start_partita(gpus(compute1=1, compute2=1), services=("placement", "nova", "glance"))
    compute.add_flavor("a", A)
    cloud = compute.cloud
    files = "--nova-conf", cloud.folder / "nova.conf", "--placement-conf", cloud.folder / "placement.conf"
    assert check(partita, partita.config, *files) == []

    compute.add_flavor("missing")
    device = {"id": "GPU-0", "name": "gpu-0", "model": "nvidia-a100-40gb"}
    partita.native.call("PUT", "/v1/nodes/elsewhere", {"devices": [device]})
    cloud.point_catalog_at("placement")
    found = check(partita, partita.config, *files)
    for text in ("no device profile missing", "no host for elsewhere", "is not Partita"):
        assert sum(line.startswith("fix") and text in line for line in found) == 1, found
    assert len(found) == 3, found

    cloud.point_catalog_at("partita")
    tenants = tmp_path / "tenants.conf"
    tenants.write_text(partita.config.read_text().replace("= svc", "= other").replace("= service", "= other"))
    found = "\n".join(check(partita, tenants, *files))
    for text in ("refuses its events", "nothing is ever swept", "Placement answered GET", "check others' tokens"):
        assert text in found
