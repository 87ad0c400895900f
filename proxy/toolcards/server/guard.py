"""Who may ask: hosts, browser origins, client keys and the admin token."""

from collections.abc import Iterable
from hmac import compare_digest

from toolcards.config.keys import Keys
from toolcards.config.model import Config, is_loopback
from toolcards.model.request import RequestError
from toolcards.server.http import Http

_CHALLENGE = {"www-authenticate": "Bearer"}
_FORWARDED = ("forwarded", "x-forwarded-for", "x-real-ip")


def _hostname(host: str) -> str:
    host = host.lower()
    return host if host.endswith("]") or ":" not in host else host.rpartition(":")[0]


def _matches(key: str, accepted: Iterable[str]) -> bool:
    return any(compare_digest(key.encode(), other.encode()) for other in accepted)


class Guard:
    def __init__(self, config: Config, keys: Keys) -> None:
        self._config = config
        self._keys = keys
        self._loopback = is_loopback(config.host)
        self._hosts = {*map(_hostname, config.allowed_hosts), "127.0.0.1", "localhost"}

    def check_source(self, http: Http) -> None:
        """Keep out web pages, which reach loopback by its address or by a rebound name."""
        host = _hostname(http.headers.get("host", ""))
        checked = self._loopback or self._config.allowed_hosts
        if checked and host not in self._hosts and not is_loopback(host):
            message = "This Host is not allowed. Add it to allowed_hosts in the proxy's config."
            raise RequestError(403, "host_not_allowed", message)
        origin = self._foreign_origin(http)
        if origin and origin not in self._config.allowed_origins:
            message = "This Origin is not allowed. Add it to allowed_origins in the proxy's config."
            raise RequestError(403, "origin_not_allowed", message)

    def check_client(self, http: Http) -> None:
        if self._keys.clients and not _matches(http.caller.key, self._keys.clients):
            message = "The proxy needs one of its client keys, as a bearer token or in x-api-key."
            raise RequestError(401, "invalid_api_key", message, _CHALLENGE)

    def check_viewer(self, http: Http) -> None:
        """The viewer's pages hold no data, so they are served wherever a token could be given."""
        if not self._keys.admin and not self._is_local(http):
            variable = self._config.admin_token_env
            message = f"The viewer shows everybody's data, so here it is off. Set {variable}."
            raise RequestError(404, "viewer_off", message)

    def check_admin(self, http: Http) -> None:
        self.check_viewer(http)
        if self._foreign_origin(http):
            raise RequestError(403, "origin_not_allowed", "Only the viewer itself may ask this.")
        if self._keys.admin and not _matches(http.caller.key, [self._keys.admin]):
            message = "This needs the admin token, as a bearer token."
            raise RequestError(401, "invalid_admin_token", message, _CHALLENGE)

    def _is_local(self, http: Http) -> bool:
        """On loopback, and not reached through a reverse proxy."""
        return (
            self._loopback
            and is_loopback(_hostname(http.headers.get("host", "")))
            and not any(name in http.headers for name in _FORWARDED)
        )

    def _foreign_origin(self, http: Http) -> str | None:
        origin = http.headers.get("origin", "").lower()
        own = origin.partition("://")[2] == http.headers.get("host", "").lower()
        return origin if origin and not own else None
