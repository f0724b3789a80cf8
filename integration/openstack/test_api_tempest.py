"""The API tests of cyborg-tempest-plugin, unchanged."""

import re

from stack.configuration import VENV
from stack.fleets import gpus

# They expect Cyborg's 500 for bad input, and get these.
EXPECT_500 = {
    "test_create_device_profile_server_fault": "Conflict",
    "test_create_device_profile_name_is_null": "BadRequest",
    "test_create_device_profile_name_to_long": "BadRequest",
}


def test_all_42_pass_but_for_the_three_that_expect_500(cloud, compute, tmp_path):
    partita = compute.start_partita(gpus(compute1=1))
    files = sorted(VENV.glob("lib/*/site-packages/cyborg_tempest_plugin/tests/api/test_*.py"))
    modules = [f"cyborg_tempest_plugin.tests.api.{file.stem}" for file in files]
    where = {"cwd": tmp_path, "TEMPEST_CONFIG_DIR": cloud.folder, "TEMPEST_CONFIG": "tempest.conf"}
    said = cloud.services.run("python", "-m", "unittest", *modules, check=False, **where).stderr

    failures = re.findall(r"(?ms)^(?:ERROR|FAIL): (\w+) .*?^tempest\.lib\.exceptions\.(\w+)", said)
    assert dict(failures) == EXPECT_500, said
    assert re.search(r"\nRan 42 tests in \S+\n\nFAILED \((errors|failures)=3\)\n", said), said
    assert "Traceback" not in partita.log()
