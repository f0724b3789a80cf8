"""Keystone's tokens, checked by keystonemiddleware in threads of its own."""

import asyncio
import logging
import re
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote

from partita.core.access import Token
from partita.core.errors import Interrupted, Overloaded
from partita.openstack.api.callers import Caller, Challenge
from partita.openstack.cloud import BadConfig
from partita.server import wire
from partita.server.connections import while_connected

_SECTION = "keystone_authtoken"
_DEFAULTS = {"service_type": "accelerator", "http_connect_timeout": 10, "http_request_max_retries": 1}
_THREADS = 8
# A boot is four calls with the same tokens, and the middleware costs more than a call even when it has them cached.
_REMEMBER_SECONDS = 10
# Keystone's web server refuses other headers in ways that would read as an outage.
_COULD_BE_A_TOKEN = re.compile(r"[!-~]{1,4096}")
_UNAVAILABLE = "Keystone cannot check tokens now. Try again soon."

log = logging.getLogger(__name__)


class Keystone:
    def __init__(self, conf: Any, most_waiting: int) -> None:
        from keystoneauth1.exceptions import ClientException
        from keystonemiddleware import auth_token
        from oslo_config import cfg
        from webob import Request, Response

        try:
            for section, options in auth_token.list_opts():
                conf.register_opts(options, section)
            for name, value in _DEFAULTS.items():
                conf.set_default(name, value, _SECTION)
            if not (conf[_SECTION].auth_type or conf[_SECTION].auth_section):
                raise BadConfig(f"[{_SECTION}] needs auth_type and a service user's credentials")
            self._service_roles = frozenset(conf[_SECTION].service_token_roles)
            self._seconds = min(_REMEMBER_SECONDS, conf[_SECTION].token_cache_time)
            settings = {"oslo_config_config": conf, "delay_auth_decision": "false"}
            self._middleware = auth_token.AuthProtocol(Response(), settings)
        except (cfg.Error, ClientException, auth_token.ConfigurationError, ImportError) as error:
            raise BadConfig(f"[{_SECTION}]: {error}") from None
        self._request = Request.blank
        self._threads = ThreadPoolExecutor(_THREADS, "Keystone")
        self._waiting, self._most_waiting = 0, most_waiting
        # By the two tokens: their bearer, and when the first of them expires. All are forgotten together.
        self._known: dict[tuple[str, str | None], tuple[Caller, float]] = {}
        self._forget_at = 0.0

    async def caller(self, scope: wire.Scope, token: str, service_token: str | None) -> Caller:
        if time.monotonic() >= self._forget_at:
            self._known, self._forget_at = {}, time.monotonic() + self._seconds
        known, key = self._known, (token, service_token)
        if key not in known or time.time() >= known[key][1]:
            known[key] = await self._ask(scope, token, service_token)
        return known[key][0]

    async def _ask(self, scope: wire.Scope, token: str, service_token: str | None) -> tuple[Caller, float]:
        if self._waiting >= self._most_waiting:
            raise Overloaded(f"The server is at its limit of {self._most_waiting:,} tokens to check. Try again soon.")
        # No other header reaches the middleware, so none can pass for one of its own.
        tokens = {"X-Auth-Token": token} | ({} if service_token is None else {"X-Service-Token": service_token})
        if not all(map(_COULD_BE_A_TOKEN.fullmatch, tokens.values())):
            tokens = {}
        self._waiting += 1
        try:
            async with while_connected(scope):
                loop = asyncio.get_running_loop()
                return await loop.run_in_executor(self._threads, self._check, scope["method"], scope["path"], tokens)
        finally:
            self._waiting -= 1

    def _check(self, method: str, path: str, tokens: dict[str, str]) -> tuple[Caller, float]:
        request = self._request("/" + quote(path.lstrip("/")), method=method, headers=tokens)
        try:
            reply = request.get_response(self._middleware)
        except Exception as error:
            log.error("Keystone could not be asked about a token: %s", error)
            raise Interrupted(_UNAVAILABLE) from None
        if reply.status_int == 401:
            which = "X-Service-Token" if request.headers.get("X-Identity-Status") == "Confirmed" else "X-Auth-Token"
            raise Challenge(f"A valid Keystone token is needed in {which}.", reply.headers["WWW-Authenticate"])
        if reply.status_int != 200:
            raise Interrupted(_UNAVAILABLE)
        checked = request.environ["keystone.token_auth"]
        user, service = checked.user, checked.service
        roles = frozenset(role.lower() for role in user.role_names)
        # The middleware may be set to take any valid token for a service's.
        is_service = service is not None and not self._service_roles.isdisjoint(service.role_names)
        token = Token(user.user_id, "admin" if "admin" in roles else "member", "")
        caller = Caller(token, roles, user.project_id, "admin" in roles, is_service, is_service)
        # Its access rules may let it in for this method and path alone.
        if "application_credential" in request.environ["keystone.token_info"]["token"]:
            return caller, 0
        return caller, min(one.expires.timestamp() for one in (user, service) if one)
