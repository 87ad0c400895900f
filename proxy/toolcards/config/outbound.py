"""Which outbound proxy, if any, stands between Toolcards and an upstream."""

from collections.abc import Mapping
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from toolcards.config.model import ConfigError, is_loopback
from toolcards.protocols.upstream import Upstream


def outbound_proxy(upstream: Upstream, environ: Mapping[str, str]) -> str:
    """Its URL, which may hold a password and so is never shown. Empty for a direct connection."""
    if upstream.proxy is not None:
        return upstream.proxy and _checked(upstream.proxy, f"proxy of the upstream {upstream.name}")

    def variable(name: str) -> str:
        return environ.get(name.lower(), environ.get(name, "")).strip()

    url = urlsplit(upstream.url)
    host, name = (url.hostname or "").rstrip("."), f"{url.scheme.upper()}_PROXY"
    if not (host and variable(name)) or _is_local(host):
        return ""
    port = url.port or (443 if url.scheme == "https" else 80)
    if any(_covers(entry, host, port) for entry in variable("NO_PROXY").replace(",", " ").split()):
        return ""
    return _checked(variable(name), name, f" Or add {host} to NO_PROXY.")


def _is_local(host: str) -> bool:
    return is_loopback(host) or host in ("0.0.0.0", "::") or host.endswith(".localhost")


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, a domain, an address or a network. A domain or address may have a port."""
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only = entry.rpartition(":")
        if only != str(port):
            return False
    try:
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith("." + entry.lower().lstrip("*").strip("."))


def _checked(text: str, where: str, other_fix: str = "") -> str:
    text = text if "://" in text else f"http://{text}"
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or " " in text or url.path.strip("/") or url.query or url.fragment:
        example = "an http or https URL such as http://proxy.example:3128"
        raise ConfigError(f"{where} must be {example}.{other_fix}")
    return text
