"""Gathering the settings: flags override `TOOLCARDS_*` variables, which override the file."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import inspect

from toolcards.config.explain import SETTINGS, check, fields_of, from_text, suggest
from toolcards.config.files import decode
from toolcards.config.model import Config, ConfigError
from toolcards.jsontext import Json, without
from toolcards.markup import DIALECTS
from toolcards.protocols.registry import APIS
from toolcards.protocols.upstream import Upstream

_TOP = fields_of(SETTINGS)
_UPSTREAM = fields_of(inspect.type_info(Upstream))
_SECTIONS = ("limits", "librechat")
_UPSTREAM_KEY = "TOOLCARDS_UPSTREAM_KEY"
_PASTED = re.compile(r"/(?:chat/completions|messages|models)$")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HEADER = re.compile(r"[A-Za-z0-9_-]+")

# Each name that a flag or variable can set: its table, its key and its type.
_OVERRIDES: dict[str, tuple[str, str, inspect.Type]] = {
    **{k: ("", k, kind) for k, kind in _TOP.items() if k not in ("upstreams", "tools", *_SECTIONS)},
    **{f"{s}_{k}": (s, k, kind) for s in _SECTIONS for k, kind in fields_of(_TOP[s]).items()},
    "upstream": ("upstreams", "url", _UPSTREAM["url"]),
    **{key: ("upstreams", key, _UPSTREAM[key]) for key in ("api", "history", "dialects")},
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
    for name, (source, value) in given.items():
        _override(values, name, source, value)
    upstreams = values.get("upstreams", [])
    if len(upstreams) == 1 and environ.get(_UPSTREAM_KEY):
        upstreams[0]["key_env"] = _UPSTREAM_KEY
    _name_upstreams(upstreams, str(file))
    where = given.get("allowed_origins", [f"{file}: allowed_origins"])[0]
    values["allowed_origins"] = [_origin(o, where) for o in values.get("allowed_origins", ())]
    return msgspec.convert(values, Config)


def _override(values: Json, name: str, source: str, value: Any) -> None:
    table, key, kind = _OVERRIDES[name]
    check(value, kind, source)
    if table != "upstreams":
        (values.setdefault(table, {}) if table else values)[key] = value
        return
    if key == "url":
        url = base_url(value, source)
        listed = values.get("upstreams", [])
        same = [upstream for upstream in listed if upstream["url"] == url]
        # The file's other settings still hold, but its key goes to no address but its own.
        inherited = without(listed[0], "key_env") if len(listed) == 1 else {}
        values["upstreams"] = same[:1] or [{**inherited, "url": url}]
        return
    if key == "dialects":
        _check_dialects(value, source)
    if key == "api":
        _check_api(value, source)
    for upstream in values.get("upstreams", []):
        upstream[key] = value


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
        _check_upstream(upstream, f"{file}: upstreams[{number}]")
    for key in ("client_keys_env", "admin_token_env"):
        _check_variable(values.get(key, ""), f"{file}: {key}")
    if (store := values.get("store")) and "://" not in store:
        values["store"] = str(file.parent / Path(store).expanduser())
    return values


def _check_upstream(upstream: Json, where: str) -> None:
    upstream["url"] = base_url(upstream["url"], f"{where}.url")
    _check_api(upstream.get("api"), f"{where}.api")
    _check_dialects(upstream.get("dialects", ()), f"{where}.dialects")
    _check_variable(upstream.get("key_env", ""), f"{where}.key_env")
    for header in (
        upstream.get("session_header"),
        upstream.get("key_header"),
        *upstream.get("forward_headers", ()),
    ):
        if header and not _HEADER.fullmatch(header):
            raise ConfigError(f"{where}: {header!r} is not a header name, such as X-Session-Id.")


def _check_variable(name: str, where: str) -> None:
    if name and not _VARIABLE.fullmatch(name):  # it may be the key itself, so it is not shown
        raise ConfigError(f"{where} takes the name of an environment variable, such as MY_KEY.")


def _check_api(name: str | None, where: str) -> None:
    if name is not None and name not in APIS:
        raise ConfigError(f"{where} cannot be {name!r}. {suggest(name, APIS)}")


def _check_dialects(names: list[str], where: str) -> None:
    for name in names:
        if name not in DIALECTS:
            raise ConfigError(f"{where}: {name!r} is not a dialect. {suggest(name, DIALECTS)}")


def base_url(text: str, where: str) -> str:
    """An upstream's base URL, without a trailing slash or a route that was pasted with it."""
    try:
        url = urlsplit(text.strip())
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or " " in text.strip():
        raise ConfigError(f"{where} must be a URL such as http://127.0.0.1:8765/v1.")
    if url.username or url.password:
        raise ConfigError(f"{where} holds a user or password. Give the upstream a key_env instead.")
    return url._replace(path=_PASTED.sub("", url.path.rstrip("/")), fragment="").geturl()


def _name_upstreams(upstreams: list[Json], file: str) -> None:
    taken: set[str] = set()
    for number, upstream in enumerate(upstreams):
        if upstream.get("name") in taken:
            raise ConfigError(f"{file}: upstreams[{number}].name is used twice. Change one.")
        address = urlsplit(upstream["url"]).netloc
        upstream["name"] = upstream.get("name") or (
            f"{address}#{number}" if address in taken else address
        )
        taken.add(upstream["name"])


def _origin(text: str, where: str) -> str:
    url = urlsplit(text.strip().lower())
    if not url.scheme or not url.netloc or url.path.strip("/"):
        raise ConfigError(f"{where}: {text!r} is not an origin like http://localhost:3000.")
    return f"{url.scheme}://{url.netloc}"
