"""What the `connect` commands need to know: how a client reaches the proxy, and its models."""

import asyncio
import os
from typing import Annotated

from typer import Option

from toolcards.config.keys import read_keys
from toolcards.config.model import Config, ConfigError
from toolcards.config.upstreams import base_url
from toolcards.jsontext import string
from toolcards.model.caller import Caller

ProxyUrl = Annotated[
    str | None,
    Option("--url", metavar="URL", help="The proxy as the client reaches it, if not its address."),
]
KEY_VARIABLE = "TOOLCARDS_API_KEY"


def proxy_url(config: Config, given: str | None) -> str:
    """The proxy's root, without a trailing slash."""
    if given:
        return base_url(given, "--url").removesuffix("/v1")
    host = "127.0.0.1" if config.host in ("0.0.0.0", "::") else config.host
    return f"http://[{host}]:{config.port}" if ":" in host else f"http://{host}:{config.port}"


def upstream_models(config: Config) -> list[str]:
    """The models that the upstreams list. One that holds no key is asked with KEY_VARIABLE's."""
    from toolcards.backends.routing import Backends, new_session  # slow to import

    async def ask() -> list[str]:
        key = os.environ.get(KEY_VARIABLE, "").strip()
        async with new_session(config) as session:
            backends = Backends(config, read_keys(config, os.environ, serving=False), session)
            models, listings = await backends.models(Caller.with_key(key))
        if models:
            return [string(model, "id") for model in models]
        status, name = listings[0].status, config.upstreams[0].name
        if not status:
            raise ConfigError(listings[0].body.decode())
        fix = f"Set {KEY_VARIABLE} to a key for it." if status in (401, 403) else "Check its URL."
        raise ConfigError(f"The upstream {name} listed no models (status {status}). {fix}")

    return asyncio.run(ask())
