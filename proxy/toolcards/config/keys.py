"""The keys. They come from the environment alone, and are kept apart from what may be shown."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote

from toolcards.config.model import Config, ConfigError, is_loopback
from toolcards.config.outbound import outbound_proxy
from toolcards.protocols.upstream import Upstream

USER_SECRET = "TOOLCARDS_USER_JWT_SECRET"
OPENWEBUI_KEY = "TOOLCARDS_OPENWEBUI_KEY"
_SECRET_PARAMETER = re.compile(r"key|token|secret|sig|code|password", re.IGNORECASE)
_PASSWORD = re.compile(r"://[^/:]*:([^@]+)@")


@dataclass(frozen=True, repr=False)
class Keys:
    clients: tuple[str, ...] = ()
    admin: str = ""
    # Only the demo sets this. Otherwise the viewer's API is shut to all if there is no admin token.
    viewer_is_open: bool = False
    # What chat clients sign their users' tokens with.
    user_secret: str = ""
    # An admin's key of Open WebUI, with which attached files are fetched.
    openwebui: str = ""
    # By upstream name.
    upstreams: Mapping[str, str] = field(default_factory=dict)
    # The URL of each upstream's outbound proxy, and of user_jwks_url's. It may hold a password.
    proxies: Mapping[str, str] = field(default_factory=dict)
    jwks_proxy: str = ""
    # The store's password, and the secrets in the URLs of upstreams and outbound proxies.
    passwords: tuple[str, ...] = ()

    @property
    def secrets(self) -> list[str]:
        """All that must reach no client, log or store."""
        held = (
            self.admin,
            self.user_secret,
            self.openwebui,
            *self.upstreams.values(),
            *self.passwords,
        )
        return [secret for secret in (*self.clients, *held) if secret]


def read_admin_token(config: Config, environ: Mapping[str, str]) -> str:
    return _read(environ, config.admin_token_env)


def read_keys(config: Config, environ: Mapping[str, str], *, serving: bool = True) -> Keys:
    renamed = config.client_keys_env != Config().client_keys_env
    listed = _read(environ, config.client_keys_env, "client_keys_env" if renamed else "")
    proxies = {upstream.name: outbound_proxy(upstream, environ) for upstream in config.upstreams}
    jwks_proxy = _jwks_proxy(config, environ)
    urls = config.store, jwks_proxy, *proxies.values(), *(one.url for one in config.upstreams)
    keys = Keys(
        clients=tuple(listed.replace(",", " ").split()),
        admin=read_admin_token(config, environ),
        user_secret=_read(environ, USER_SECRET),
        openwebui=_read(environ, OPENWEBUI_KEY, "openwebui.url" if config.openwebui.url else ""),
        upstreams={
            one.name: _read(environ, one.key_env, f"key_env of the upstream {one.name}")
            for one in config.upstreams
            if one.key_env
        },
        proxies=proxies,
        jwks_proxy=jwks_proxy,
        passwords=(environ.get("PGPASSWORD", ""), *(s for url in urls for s in _secrets_in(url))),
    )
    agent = next((upstream for upstream in config.upstreams if upstream.command), None)
    if agent and serving and not keys.clients:
        raise ConfigError(
            f"The agent {agent.name} runs commands for whoever chats, so clients need a key, on "
            f"any address. Make one, and give it to your chat client: export "
            f"{config.client_keys_env}=$(openssl rand -hex 24)"
        )
    if keys.upstreams and not keys.clients and not is_loopback(config.host):
        raise ConfigError(
            f"The upstream {next(iter(keys.upstreams))} holds a key, and anyone who reaches "
            f"{config.host} could spend it. Set {config.client_keys_env} to the keys that clients "
            "must send, or listen on 127.0.0.1."
        )
    return keys


def _read(environ: Mapping[str, str], variable: str, needed_by: str = "") -> str:
    value = environ.get(variable, "").strip()
    if needed_by and not value:
        raise ConfigError(f"{needed_by} names the variable {variable}, which is not set.")
    if not (value.isascii() and value.isprintable()):
        raise ConfigError(f"{variable} holds a character that cannot be sent in a header.")
    return value


def _jwks_proxy(config: Config, environ: Mapping[str, str]) -> str:
    openid = config.user_jwks_url, config.user_jwt_issuer, config.user_jwt_audience
    if not any(openid):
        return ""
    if not all(openid):
        raise ConfigError(
            "Set user_jwks_url, user_jwt_issuer and user_jwt_audience together. With one left "
            "out, a token that was made for another service would be taken."
        )
    if not re.match(r"https?://[^/\s]", config.user_jwks_url):
        raise ConfigError("user_jwks_url must be a URL such as https://login.example/keys.")
    return outbound_proxy(Upstream(name="user_jwks_url", url=config.user_jwks_url), environ)


def _secrets_in(url: str) -> Iterator[str]:
    if password := _PASSWORD.search(url):
        yield from (password[1], unquote(password[1]))
    query = parse_qsl(url.partition("?")[2])
    yield from (value for name, value in query if _SECRET_PARAMETER.search(name))
