"""OpenStack's other services, as a file in the form of cyborg.conf names them.

The libraries are the extra `openstack`, and are imported only once there is such a file.
"""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_THREADS = 8
_TIMEOUT_SECONDS = 20


class BadConfig(Exception):
    pass


class CloudError(Exception):
    """A service cannot be reached, or its answer was not one of those expected."""


class Endpoint:
    def __init__(self, name: str, adapter: Any) -> None:
        self.name = name
        self._adapter = adapter
        # Its own, so that one service that hangs holds up no other.
        self._threads = ThreadPoolExecutor(_THREADS, name)

    async def request(self, method: str, path: str, *expected: int, version: str | None = None, **more: Any) -> Any:
        """A `requests.Response` with one of the expected statuses. `more` is for keystoneauth, such as `json`."""
        more |= {"microversion": version, "raise_exc": False, "log": False}
        reply = await self.call(lambda adapter: adapter.request(path, method, **more))
        if reply.status_code not in expected:
            said = " ".join(reply.text[:500].split())
            raise CloudError(f"{self.name} answered {method} {path} with {reply.status_code}: {said}")
        return reply

    async def call(self, work: Callable[[Any], T]) -> T:
        """`work` is given keystoneauth's adapter, in a thread."""
        from keystoneauth1.exceptions import ClientException

        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, self._adapter)
        except ClientException as error:
            raise CloudError(f"cannot reach {self.name}: {error}") from None


class Cloud(NamedTuple):
    """A service is used if its section has credentials."""

    # oslo.config's view of the file, for keystonemiddleware.
    conf: Any = None
    has_keystone: bool = False
    placement: Endpoint | None = None
    nova: Endpoint | None = None
    glance: Endpoint | None = None


class ConfigFile:
    """Any service's, read as that service would. Everything raises BadConfig."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading() as cfg:
            self.conf = cfg.ConfigOpts()
            self.conf(
                args=[], project="partita", default_config_files=[str(path)], default_config_dirs=[], use_env=False
            )

    def get(self, section: str, name: str) -> str | None:
        with self._reading() as cfg:
            self.conf.register_opt(cfg.StrOpt(name), section)
            value: str | None = self.conf[section][name]
            return value

    def authtoken(self, name: str) -> Any:
        """An option of [keystone_authtoken], with the defaults of the keystonemiddleware that is installed."""
        with self._reading():
            from keystonemiddleware import auth_token

            # Its options clash with those of a login.
            conf = ConfigFile(self.path).conf
            for section, options in auth_token.list_opts():
                conf.register_opts(options, section)
            return conf.keystone_authtoken[name]

    def login(self, section: str, name: str, service_type: str = "identity") -> Endpoint | None:
        """None if the section has no credentials."""
        with self._reading():
            return _endpoint(self.conf, section, name, service_type)

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        try:
            from keystoneauth1 import exceptions
            from oslo_config import cfg
        except ImportError:
            raise BadConfig("OpenStack's libraries are not installed: pip install 'partita[openstack]'") from None
        try:
            yield cfg
        except cfg.ConfigFileParseError:
            # Its message quotes the line, which may be a password's.
            raise BadConfig(f"{self.path} is not an INI file of sections and `name = value` lines") from None
        except cfg.NoSuchOptError:
            # Its message has what follows the `$`, which may be part of a password.
            raise BadConfig(f"{self.path} has a value with a `$` that names no option; write it as `$$`") from None
        except (cfg.Error, exceptions.ClientException, OSError, UnicodeError) as error:
            raise BadConfig(f"{self.path}: {error}") from None


def load_cloud(path: Path | None) -> Cloud:
    if path is None:
        return Cloud()
    file = ConfigFile(path)
    has_keystone = "keystone_authtoken" in file.conf.list_all_sections()
    services = {"placement": "placement", "nova": "compute", "glance": "image"}
    return Cloud(file.conf, has_keystone, *(file.login(name, name.title(), kind) for name, kind in services.items()))


def _endpoint(conf: Any, section: str, name: str, service_type: str) -> Endpoint | None:
    from keystoneauth1 import loading

    loading.register_auth_conf_options(conf, section)
    loading.register_session_conf_options(conf, section)
    loading.register_adapter_conf_options(conf, section, include_deprecated=False)
    conf.set_default("timeout", _TIMEOUT_SECONDS, section)
    conf.set_default("service_type", service_type, section)
    conf.set_default("valid_interfaces", ["internal", "public"], section)
    if (auth := loading.load_auth_from_conf_options(conf, section)) is None:
        return None
    session = loading.load_session_from_conf_options(conf, section, auth=auth)
    return Endpoint(name, loading.load_adapter_from_conf_options(conf, section, session=session, auth=auth))
