"""The keys. They come from the environment alone, and are kept apart from what may be shown."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from toolcards.config.model import Config, ConfigError, is_loopback
from toolcards.config.outbound import outbound_proxy


@dataclass(frozen=True)
class Keys:
    clients: tuple[str, ...] = field(default=(), repr=False)
    admin: str = field(default="", repr=False)
    # By upstream name.
    upstreams: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The URL of each upstream's outbound proxy, which may hold a password.
    proxies: Mapping[str, str] = field(default_factory=dict, repr=False)


def read_keys(config: Config, environ: Mapping[str, str], *, serving: bool = True) -> Keys:
    def read(variable: str, needed_by: str = "") -> str:
        value = environ.get(variable, "").strip()
        if needed_by and not value:
            raise ConfigError(f"{needed_by} names the variable {variable}, which is not set.")
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"{variable} holds a character that cannot be sent in a header.")
        return value

    renamed = config.client_keys_env != Config().client_keys_env
    listed = read(config.client_keys_env, "client_keys_env" if renamed else "")
    keys = Keys(
        clients=tuple(listed.replace(",", " ").split()),
        admin=read(config.admin_token_env),
        upstreams={
            upstream.name: read(upstream.key_env, f"key_env of the upstream {upstream.name}")
            for upstream in config.upstreams
            if upstream.key_env
        },
        proxies={upstream.name: outbound_proxy(upstream, environ) for upstream in config.upstreams},
    )
    agent = next((upstream for upstream in config.upstreams if upstream.command), None)
    if agent and serving and not keys.clients:
        raise ConfigError(
            f"Whoever can chat has the shell of the agent {agent.name}, so clients need a key, on "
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
