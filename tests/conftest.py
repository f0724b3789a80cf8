import asyncio
import inspect

import pytest
import uvloop

import stores


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Async tests run on the loop that the server really uses, and fail if they hang."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    uvloop.run(asyncio.wait_for(test(**arguments), 120))
    return True


@pytest.fixture(autouse=True)
def _nothing_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in ("SERVER", "TOKEN", "ADMIN_TOKEN", "CA", "DB", "JOIN_TOKEN"):
        monkeypatch.delenv(f"PARTITA_{name}", raising=False)


@pytest.fixture(autouse=True, scope="session")
def _no_databases_left():
    yield from stores.dropping_those_made()


@pytest.fixture(autouse=True)
def _no_databases_of_a_test_left():
    yield from stores.dropping_those_made()


@pytest.fixture
def postgres():
    """The URL of an empty database."""
    if not stores.CLUSTER:
        pytest.skip("PARTITA_TEST_POSTGRES is not set")
    return stores.new_database()
