"""The variables that an agent gets, and the secrets that it must not show."""

import re
from collections.abc import Mapping

from toolcards.config.keys import Keys
from toolcards.config.model import Config
from toolcards.protocols.upstream import Upstream

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)S?$", re.IGNORECASE)
# A shorter secret would be found in unrelated values.
_SHORTEST_SOUGHT = 8


def agent_environment(
    upstream: Upstream, config: Config, keys: Keys, environ: Mapping[str, str]
) -> dict[str, str]:
    """The proxy's own, without its settings or any variable that holds one of its secrets."""
    named = {config.client_keys_env, config.admin_token_env, *(u.key_env for u in config.upstreams)}
    prefixes = ("TOOLCARDS_", "PG") if "://" in config.store else ("TOOLCARDS_",)
    sought = [secret for secret in keys.secrets if len(secret) >= _SHORTEST_SOUGHT]
    inherited = {
        name: value
        for name, value in environ.items()
        if not (name in named or name.startswith(prefixes) or any(s in value for s in sought))
    }
    return {**inherited, "PWD": upstream.cwd, **upstream.env}


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    return [value for name, value in environment.items() if _SECRET_NAME.search(name)]
