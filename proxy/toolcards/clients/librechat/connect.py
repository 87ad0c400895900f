"""The settings that connect LibreChat to the proxy."""

import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

import yaml

from toolcards.clients.librechat.calls import SERVER
from toolcards.jsontext import Json

_ENDPOINT = "Toolcards"
_CALL_MILLISECONDS = 24 * 60 * 60 * 1000
_CONTEXT_TOKENS = 1_000_000

_HEADING = "# Use this as librechat.yaml, or merge each section into yours, and restart LibreChat."
_KEY_NOTE = "# Set {} in LibreChat's .env to the key that it should send."


class _Dumper(yaml.SafeDumper):
    """Quotes what starts like a number. LibreChat reads YAML 1.2, which has more of them."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+.]*[0-9][0-9a-fA-FoxX_.+-]*$"), list("-+.0123456789")
)


def settings_text(root: str, models: list[str], first: str, key_variable: str | None) -> str:
    document = _document(root, models, first, key_variable)
    notes = [_HEADING, *([_KEY_NOTE.format(key_variable)] if key_variable else [])]
    return "\n".join([*notes, yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000)])


def _document(root: str, models: list[str], first: str, keyed: str | None) -> Json:
    key = f"${{{keyed}}}"
    return {
        "version": "1.3.12",
        # A summary would be one more turn for the backend's agent.
        "summarization": {"enabled": False},
        "mcpSettings": {"allowedAddresses": _private_address(root)},
        "mcpServers": {
            SERVER: {
                "type": "streamable-http",
                "url": f"{root}/mcp",
                **({"headers": {"Authorization": f"Bearer {key}"}} if keyed else {}),
                "requiresOAuth": False,
                # LibreChat gives up on a server that is down when it starts.
                "startup": False,
                "chatMenu": False,
                "timeout": _CALL_MILLISECONDS,
            }
        },
        "endpoints": {
            "custom": [
                {
                    "name": _ENDPOINT,
                    "baseURL": f"{root}/librechat/v1",
                    "apiKey": key if keyed else "none",
                    "models": {"default": models, "fetch": False},
                    "titleConvo": True,
                    "titleModel": "current_model",
                    "headers": {
                        "X-Conversation-Id": "{{LIBRECHAT_BODY_CONVERSATIONID}}",
                        "X-Message-Id": "{{LIBRECHAT_BODY_MESSAGEID}}",
                        "X-User-Id": "{{LIBRECHAT_USER_ID}}",
                    },
                }
            ]
        },
        "modelSpecs": {"list": [_spec(model, default=model == first) for model in models]},
    }


def _spec(model: str, *, default: bool) -> Json:
    return {
        "name": f"{SERVER}-{model}",
        "label": model,
        **({"default": True} if default else {}),
        "mcpServers": [SERVER],
        # LibreChat cuts results to fit a context that it takes to be 32,000 tokens.
        "preset": {"endpoint": _ENDPOINT, "model": model, "maxContextTokens": _CONTEXT_TOKENS},
    }


def _private_address(root: str) -> list[str]:
    """LibreChat must be told of a private address, and refuses a config that names a public one."""
    parts = urlsplit(root)
    with suppress(ValueError):
        if ip_address(parts.hostname or "").is_global:
            return []
    host = parts.netloc.rpartition("@")[2]
    return [host if parts.port else f"{host}:{443 if parts.scheme == 'https' else 80}"]
