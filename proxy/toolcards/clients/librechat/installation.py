"""Finding the proxy's parts in LibreChat's settings, under whatever names the admin gave them."""

import re
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from yarl import URL

from toolcards.clients.librechat.calls import SERVER
from toolcards.config.model import ConfigError
from toolcards.jsontext import Json, member, objects, string

ENDPOINT = "Toolcards"
CHAT_PATH = "/librechat/v1"
RELAY_PATH = "/mcp"
HEADERS = {
    "X-Conversation-Id": "{{LIBRECHAT_BODY_CONVERSATIONID}}",
    "X-Message-Id": "{{LIBRECHAT_BODY_MESSAGEID}}",
    "X-User-Id": "{{LIBRECHAT_USER_ID}}",
    "X-LibreChat-User-Name": "{{LIBRECHAT_USER_NAME}}",
}
# LibreChat hides these once there is a model spec, unless `interface` says otherwise.
MENUS = ("modelSelect", "parameters", "presets")

_DOMAIN = re.compile(r"(?:(\w+)://)?(\*\.)?(?:www\.)?\[?([^/\]]+?)\]?(?::(\d+))?(?:/.*)?")
_SHAPES: dict[str, type] = {
    "interface": dict,
    "mcpServers": dict,
    "mcpSettings": dict,
    "mcpSettings.allowedAddresses": list,
    "mcpSettings.allowedDomains": list,
    "endpoints": dict,
    "endpoints.custom": list,
    "modelSpecs": dict,
    "modelSpecs.list": list,
}


def check_shape(values: Json) -> None:
    for path, kind in _SHAPES.items():
        section, _, key = path.rpartition(".")
        of_kind(member(values, section) if section else values, key, kind, path)


def of_kind(parent: Json, key: str, kind: type, path: str = "") -> Any:
    value = parent.get(key)
    if value is not None and not isinstance(value, kind):
        wanted = "a list" if kind is list else "a mapping"
        raise ConfigError(f"In LibreChat's settings, {path or key} must be {wanted}.")
    return value


def find_endpoint(values: Json, root: str | None = None) -> Json | None:
    """The one at `root`, or else the one of any proxy, or else the one with the usual name."""
    custom = objects(member(values, "endpoints").get("custom"))
    proxies = [endpoint for endpoint in custom if root_of(endpoint)]
    named = [endpoint for endpoint in custom if endpoint.get("name") == ENDPOINT]
    return next((e for e in proxies if root_of(e) == root), next(iter(proxies + named), None))


def root_of(endpoint: Json) -> str:
    """The proxy's address, or nothing if the endpoint is not its LibreChat view."""
    url = string(endpoint, "baseURL").rstrip("/")
    return url.removesuffix(CHAT_PATH) if url.endswith(CHAT_PATH) else ""


def relay_name(values: Json, *roots: str) -> str:
    servers = member(values, "mcpServers")
    urls = {f"{root}{RELAY_PATH}" for root in roots if root}
    return next((n for n in servers if string(member(servers, n), "url") in urls), SERVER)


def all_specs(values: Json) -> list[Json]:
    return objects(member(values, "modelSpecs").get("list"))


def specs_of(values: Json, endpoint: Json) -> list[Json]:
    name = endpoint.get("name")
    return [spec for spec in all_specs(values) if member(spec, "preset").get("endpoint") == name]


def model_of(spec: Json) -> str:
    return string(member(spec, "preset"), "model")


def missing_allowance(values: Json, url: str) -> tuple[str, str] | None:
    """The list in `mcpSettings` that must gain an entry before LibreChat connects to `url`."""
    if "${" in url:
        return None
    try:
        parts = URL(url)
        origin = str(parts.origin())
    except ValueError:
        raise ConfigError("In LibreChat's settings, the proxy's address is not a URL.") from None
    settings = member(values, "mcpSettings")
    # With any allowed domain, LibreChat ignores the allowed addresses.
    if domains := settings.get("allowedDomains"):
        if any(_covers(str(domain), parts) for domain in domains):
            return None
        return "allowedDomains", origin
    with suppress(ValueError):
        # LibreChat needs no entry for a public address, and refuses a file that has one.
        if ip_address(parts.host or "").is_global:
            return None
    address = f"{parts.host_subcomponent}:{parts.port}"
    listed = [str(entry).strip().lower() for entry in settings.get("allowedAddresses") or ()]
    return None if address in listed else ("allowedAddresses", address)


def _covers(domain: str, url: URL) -> bool:
    if not (match := _DOMAIN.fullmatch(domain.strip().lower())):
        return False
    scheme, wildcard, name, port = match.groups()
    host = (url.raw_host or "").removeprefix("www.")
    return (
        # LibreChat takes `*.` for a wildcard only at the very start.
        (f".{host}".endswith(f".{name}") and not scheme if wildcard else host == name)
        and scheme in (None, url.scheme)
        # It drops a default port from the URL first, so an entry that names one never matches.
        and (not port or (int(port) == url.port and not url.is_default_port()))
    )
