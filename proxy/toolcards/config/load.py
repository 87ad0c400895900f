"""Gathering the settings: flags override `TOOLCARDS_*` variables, which override the file."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import inspect

from toolcards.config.explain import SETTINGS, check, fields_of, from_text
from toolcards.config.files import decode
from toolcards.config.model import Config, ConfigError
from toolcards.config.upstreams import (
    COMMAND_API,
    COMMAND_KEYS,
    base_url,
    check_api,
    check_dialects,
    check_upstream,
    check_variable,
    complete,
    split_command,
)
from toolcards.jsontext import Json, without
from toolcards.protocols.upstream import Upstream

_TOP = fields_of(SETTINGS)
_UPSTREAM = fields_of(inspect.type_info(Upstream))
_SECTIONS = ("limits", "librechat", "openwebui")
_OF_AGENT = ("cwd", "in_place", "sandbox")
_UPSTREAM_KEY = "TOOLCARDS_UPSTREAM_KEY"

# Each name that a flag or variable can set: its table, its key and its type.
_OVERRIDES: dict[str, tuple[str, str, inspect.Type]] = {
    **{k: ("", k, kind) for k, kind in _TOP.items() if k not in ("upstreams", "tools", *_SECTIONS)},
    **{f"{s}_{k}": (s, k, kind) for s in _SECTIONS for k, kind in fields_of(_TOP[s]).items()},
    "upstream": ("upstreams", "url", _UPSTREAM["url"]),
    "agent": ("upstreams", "command", inspect.StrType()),
    **{
        key: ("upstreams", key, _UPSTREAM[key])
        for key in (*_OF_AGENT, "api", "history", "dialects")
    },
}


def load_config(
    file: Path | None = None, environ: Mapping[str, str] = {}, **flags: object
) -> Config:
    """A flag that is None was not given."""
    file = file or (Path(name) if (name := environ.get("TOOLCARDS_CONFIG")) else None)
    values = _read_file(file) if file else {}
    given: dict[str, tuple[str, Any]] = {}
    for name, (_, _, kind) in _OVERRIDES.items():
        variable = f"TOOLCARDS_{name.upper()}"
        text = environ.get(variable, "").strip()
        if flags.get(name) is not None:
            given[name] = f"--{name.replace('_', '-')}", flags[name]
        # Kubernetes sets TOOLCARDS_PORT to a tcp:// address when a service has this name.
        elif text and not text.startswith("tcp://"):
            given[name] = variable, from_text(text, kind)
    if "upstream" in given and "agent" in given:
        if (flags.get("upstream") is None) == (flags.get("agent") is None):
            raise ConfigError(f"Use {given['upstream'][0]} or {given['agent'][0]}, not both.")
        del given["upstream" if flags.get("upstream") is None else "agent"]
    for name, (source, value) in given.items():
        _override(values, name, source, value)
    upstreams = values.get("upstreams", [])
    if len(upstreams) == 1 and "url" in upstreams[0] and environ.get(_UPSTREAM_KEY):
        upstreams[0]["key_env"] = _UPSTREAM_KEY
    complete(upstreams, str(file))
    for agent in (upstream for upstream in upstreams if file and "command" in upstream):
        agent["exclude"] = [*agent.get("exclude", ()), str(file and file.resolve())]
    where = given.get("allowed_origins", [f"{file}: allowed_origins"])[0]
    values["allowed_origins"] = [_origin(o, where) for o in values.get("allowed_origins", ())]
    return msgspec.convert(values, Config)


def _override(values: Json, name: str, source: str, value: Any) -> None:
    table, key, kind = _OVERRIDES[name]
    check(value, kind, source)
    if table != "upstreams":
        (values.setdefault(table, {}) if table else values)[key] = value
        return
    listed = values.get("upstreams", [])
    if key == "url":
        values["upstreams"] = [_at_url(value, source, listed)]
    elif key == "command":
        values["upstreams"] = [_with_command(split_command(value, source), listed)]
    else:
        if key == "dialects":
            check_dialects(value, source)
        if key == "api":
            check_api(value, source)
        # Only a command has a folder, and it has no choice of API.
        concerned = [u for u in listed if key not in (*_OF_AGENT, "api") or _takes(u, key)]
        if key in _OF_AGENT and not concerned:
            raise ConfigError(f"{source} is a setting of an agent, so it needs --agent.")
        for upstream in concerned or listed:
            upstream[key] = value


def _takes(upstream: Json, key: str) -> bool:
    return ("command" in upstream) == (key in COMMAND_KEYS)


def _at_url(url: str, source: str, listed: list[Json]) -> Json:
    base, with_url = base_url(url, source), [upstream for upstream in listed if "url" in upstream]
    same = next((u for u in with_url if base_url(u["url"], source) == base), None)
    # The file's other settings still hold, but its key goes to no address but its own.
    inherited = without(listed[0], "key_env") if len(listed) == 1 and with_url else {}
    return same or {**inherited, "url": url}


def _with_command(command: list[str], listed: list[Json]) -> Json:
    same = next((upstream for upstream in listed if upstream.get("command") == command), None)
    return same or {"api": COMMAND_API, "command": command}


def _read_file(file: Path) -> Json:
    try:
        text = decode(file.read_bytes(), file)
        values = tomllib.loads(re.sub(r"\r+\n?", "\n", text))
    except OSError as error:
        raise ConfigError(f"Cannot read the config file {file}: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        fix = "Text needs straight quotes, and a Windows path single ones."
        if "\N{NO-BREAK SPACE}" in text:
            fix = "The file holds no-break spaces, as pasted text can. Make them plain spaces."
        raise ConfigError(f"{file} is not valid TOML: {error}. {fix}") from None
    check(values, SETTINGS, str(file))
    for number, upstream in enumerate(values.get("upstreams", [])):
        check_upstream(upstream, f"{file}: upstreams[{number}]")
        if "cwd" in upstream:
            upstream["cwd"] = str(file.parent / Path(upstream["cwd"]).expanduser())
        if "share" in upstream:
            paths = (file.absolute().parent / Path(path).expanduser() for path in upstream["share"])
            upstream["share"] = list(map(os.path.normpath, paths))
    if folder := values.get("workspaces"):
        values["workspaces"] = str(file.parent / Path(folder).expanduser())
    for key in ("client_keys_env", "admin_token_env"):
        check_variable(values.get(key, ""), f"{file}: {key}")
    if (store := values.get("store")) and "://" not in store:
        values["store"] = str(file.parent / Path(store).expanduser())
    if token_file := values.get("admin_token_file"):
        values["admin_token_file"] = str(file.parent / Path(token_file).expanduser())
    return values


def _origin(text: str, where: str) -> str:
    url = urlsplit(text.strip().lower())
    if not url.scheme or not url.netloc or url.path.strip("/"):
        raise ConfigError(f"{where}: {text!r} is not an origin like http://localhost:3000.")
    return f"{url.scheme}://{url.netloc}"
