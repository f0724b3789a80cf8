import asyncio
import gc
import inspect
import os
from pathlib import Path

import pytest
import uvloop

import stores

# A run on SQLite lists here the tests that passed without a store, and a run on PostgreSQL leaves those out.
_STORELESS = os.environ.get("PARTITA_TEST_STORELESS")
# These reach a store only as the others do, so they are listed too.
_ABOVE_THE_STORE = tuple(
    f"tests/{part}"
    for part in ("access/test_commands", "access/test_tls", "cli/", "drivers/", "fuzz/", "kubernetes/", "openstack/")
)
_fixtures_with_a_store = set()

# Each full collection walks every test that was collected.
gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    before = len(stores.asked)
    value = yield
    if len(stores.asked) > before:
        _fixtures_with_a_store.add(fixturedef.argname)
    return value


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    before = len(stores.asked)
    yield
    has_a_store = len(stores.asked) > before or _fixtures_with_a_store.intersection(item.fixturenames)
    if _STORELESS and not stores.CLUSTER and (not has_a_store or item.nodeid.startswith(_ABOVE_THE_STORE)):
        with Path(_STORELESS).open("a") as file:
            file.write(f"{item.nodeid}\n")


def pytest_collection_modifyitems(config, items):
    if _STORELESS and stores.CLUSTER:
        storeless = set(Path(_STORELESS).read_text().splitlines())
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in storeless])
        items[:] = [item for item in items if item.nodeid not in storeless]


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
