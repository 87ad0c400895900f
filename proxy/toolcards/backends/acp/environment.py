"""The variables that an agent gets, and the secrets that it must not show."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from toolcards.config.keys import Keys
from toolcards.config.model import Config

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)S?$", re.IGNORECASE)
# A shorter secret would be found in unrelated values.
_SHORTEST_SOUGHT = 8
CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")
_HARMLESS = ("PATH", "HOME", "USER", "SHELL", "LANG", "LC_*", "TZ", "DO_NOT_TRACK", *CERTIFICATES)


def account_environment(config: Config, keys: Keys, environ: Mapping[str, str]) -> dict[str, str]:
    """The proxy's own, without its settings or any variable that holds one of its secrets."""
    named = {config.client_keys_env, config.admin_token_env, *(u.key_env for u in config.upstreams)}
    prefixes = ("TOOLCARDS_", "PG") if "://" in config.store else ("TOOLCARDS_",)
    sought = [secret for secret in keys.secrets if len(secret) >= _SHORTEST_SOUGHT]
    return {
        name: value
        for name, value in environ.items()
        if not (name in named or name.startswith(prefixes) or any(s in value for s in sought))
    }


def in_sandbox(environ: Mapping[str, str], patterns: Iterable[str]) -> dict[str, str]:
    """Those that any program needs, and those that match."""
    wanted = (*_HARMLESS, *patterns)
    return {n: v for n, v in environ.items() if any(fnmatchcase(n, one) for one in wanted)}


def without_keys(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not _SECRET_NAME.search(name)}


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    return [value for name, value in environment.items() if _SECRET_NAME.search(name)]
