"""The settings. `config.example.toml` explains each one."""

import ipaddress
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from toolcards.display import ToolStyle
from toolcards.model.limits import Limits
from toolcards.protocols.upstream import Upstream

_ADDRESS = r"^(https?://[^/\s?#]+[^\s?#]*)?$"
ViewName = Literal["cards", "librechat", "openwebui", "openwebui-legacy", "markdown", "tags"]


class ConfigError(Exception):
    """A setting is wrong. The message says where, and what would mend it."""


class LibreChat(Struct, frozen=True, forbid_unknown_fields=True):
    tools: tuple[str, ...] = ()


class OpenWebUi(Struct, frozen=True, forbid_unknown_fields=True):
    url: Annotated[str, Meta(pattern=_ADDRESS)] = ""


class Config(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8790
    public_url: Annotated[str, Meta(pattern=_ADDRESS)] = ""
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    view: ViewName = "cards"
    default_model: str = ""
    task_model: str = ""
    store: str = ""
    workspaces: str = ""
    retention_days: Annotated[float, Meta(gt=0)] | None = None
    client_keys_env: str = "TOOLCARDS_CLIENT_KEYS"
    admin_token_env: str = "TOOLCARDS_ADMIN_TOKEN"
    admin_token_file: str = ""
    user_jwt_header: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$")] = "X-OpenWebUI-User-Jwt"
    user_jwks_url: str = ""
    user_jwt_issuer: str = ""
    user_jwt_audience: str = ""
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    upstreams: tuple[Upstream, ...] = ()
    limits: Limits = Limits()
    tools: dict[str, ToolStyle] = field(default_factory=dict)
    librechat: LibreChat = LibreChat()
    openwebui: OpenWebUi = OpenWebUi()


def is_loopback(host: str) -> bool:
    if host.lower() == "localhost":
        return True
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
