"""A real server against its own OpenAPI document."""

import subprocess
import sys
from pathlib import Path

import pytest
from fuzz.damage import SEEDS

from support import TOKEN, Server, environment

HERE = Path(__file__).parent


@pytest.fixture
def server(tmp_path):
    # A poll is held for a third of this.
    (tmp_path / "settings.yaml").write_text("silent_after_seconds: 3")
    with Server(tmp_path, "demo", "--settings", tmp_path / "settings.yaml") as server:
        yield server
        assert "Traceback" not in server.log.read_text()


def test_schemathesis_finds_nothing(server, tmp_path):
    phases = "fuzzing" if SEEDS <= 20 else "coverage,fuzzing,stateful"
    command = [sys.executable, "-m", "schemathesis.cli", "--config-file", HERE / "schemathesis.toml", "run"]
    command += [f"{server.url}/openapi.json", "--header", f"Authorization: Bearer {TOKEN}", "--phases", phases]
    command += ["--seed", str(SEEDS), "--max-examples", str(SEEDS // 4 + 1)]
    variables = environment(tmp_path, SCHEMATHESIS_HOOKS=str(HERE / "short_waits.py"), no_proxy="*")
    result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
