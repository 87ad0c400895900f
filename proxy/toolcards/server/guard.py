"""Who may ask: hosts, browser origins, client keys, signed users and the admin token."""

from collections.abc import Iterable
from hmac import compare_digest
from urllib.parse import urlsplit

from toolcards.config.keys import Keys
from toolcards.config.model import Config, is_loopback
from toolcards.jsontext import string
from toolcards.model.caller import KEY_HEADERS, Caller
from toolcards.model.request import USER_HEADERS, RequestError
from toolcards.server.http import Http
from toolcards.server.users import CHALLENGE, UserTokens

# With signed users these prove nothing, so no upstream is given them.
_UNSIGNED = (*USER_HEADERS, "x-openwebui-user-email", "x-openwebui-user-role")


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
        self._hosts.add(_hostname(urlsplit(config.public_url).netloc))
        signed = keys.user_secret or config.user_jwks_url
        self._users = UserTokens(config, keys) if signed else None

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

    def check_key(self, http: Http) -> None:
        """For what a client asks on no user's behalf, such as the list of models."""
        if self._users:
            self._take_user_token(http)
        self._check_key(http)

    async def check_user(self, http: Http) -> None:
        """The client's key, and with signed users the token, whose `sub` is then the only user."""
        if http.caller.signed_user:
            return
        token = self._take_user_token(http) if self._users else ""
        self._check_key(http)
        if self._users:
            claims = await self._users.claims(token)
            http.headers.update(dict.fromkeys(USER_HEADERS, claims["sub"]))
            http.caller.signed_user, http.caller.signed_name = claims["sub"], string(claims, "name")

    def check_admin(self, http: Http) -> None:
        if self._foreign_origin(http):
            raise RequestError(403, "origin_not_allowed", "Only the viewer itself may ask this.")
        key = http.caller.key
        if not (self._keys.viewer_is_open or (key and _matches(key, [self._keys.admin]))):
            message = "This needs the admin token, as a bearer token. `toolcards token` prints it."
            raise RequestError(401, "invalid_admin_token", message, CHALLENGE)

    def _check_key(self, http: Http) -> None:
        if self._keys.clients and not _matches(http.caller.key, self._keys.clients):
            message = "The proxy needs one of its client keys, as a bearer token or in x-api-key."
            raise RequestError(401, "invalid_api_key", message, CHALLENGE)

    def _take_user_token(self, http: Http) -> str:
        """It stays in the headers only for an upstream that names it in `forward_headers`."""
        name = self._config.user_jwt_header.lower()
        token = http.headers.get(name, "").rpartition(" ")[2]
        for unsigned in _UNSIGNED:
            http.headers.pop(unsigned, None)
        if name in KEY_HEADERS and http.headers.pop(name, None):
            http.caller = Caller(http.headers, http.id)  # or it would go upstream as the key
        return "" if token.startswith("{{") else token

    def _foreign_origin(self, http: Http) -> str | None:
        origin = http.headers.get("origin", "").lower()
        own = origin.partition("://")[2] == http.headers.get("host", "").lower()
        return origin if origin and not own else None
