"""Checking and completing the settings of upstreams."""

import re
import shlex
from pathlib import Path, PurePath
from urllib.parse import urlsplit

from toolcards.config.explain import suggest
from toolcards.config.model import ConfigError
from toolcards.jsontext import Json
from toolcards.markup import DIALECTS
from toolcards.presets import UNKNOWN, full_command, preset_of
from toolcards.protocols.api import HttpApi
from toolcards.protocols.registry import APIS
from toolcards.protocols.upstream import Upstream

_PASTED = re.compile(r"/(?:chat/completions|responses|messages|models)$")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HEADER = re.compile(r"[A-Za-z0-9_-]+")
COMMAND_KEYS = (
    *("command", "cwd", "env", "in_place", "sandbox"),
    *("include", "exclude", "share", "reach", "model_upstream"),
)
COMMAND_API = "acp"


def check_upstream(upstream: Json, where: str) -> None:
    """For one in a config file."""
    check_api(upstream.get("api"), f"{where}.api")
    if "command" in upstream or upstream.get("api") == COMMAND_API:
        _check_command(upstream, where)
    elif "url" not in upstream:
        raise ConfigError(f'{where} needs a line url = "...".')
    elif misplaced := [key for key in COMMAND_KEYS if key in upstream]:
        raise ConfigError(f"{where}.{misplaced[0]} is only for an upstream that has a command.")
    else:
        base_url(upstream["url"], f"{where}.url")
    check_dialects(upstream.get("dialects", ()), f"{where}.dialects")
    check_variable(upstream.get("key_env", ""), f"{where}.key_env")
    for header in (
        upstream.get("session_header"),
        upstream.get("key_header"),
        *upstream.get("forward_headers", ()),
    ):
        if header and not _HEADER.fullmatch(header):
            raise ConfigError(f"{where}: {header!r} is not a header name, such as X-Session-Id.")


def _check_command(upstream: Json, where: str) -> None:
    command = upstream.get("command")
    if not (command and command[0]):
        raise ConfigError(f'{where} needs a line such as command = ["opencode", "acp"].')
    if "url" in upstream:
        raise ConfigError(f"{where} has a command, so it takes no url.")
    if "key_env" in upstream:
        raise ConfigError(f"{where} takes no key_env. An agent reads its own variables and login.")
    upstream.setdefault("api", COMMAND_API)
    for name in upstream.get("env", ()):
        if not _VARIABLE.fullmatch(name):
            raise ConfigError(f"{where}.env: {name!r} is not the name of a variable.")
    for path in map(PurePath, upstream.get("include", ())):
        if path.is_absolute() or {"..", ".git"} & set(path.parts) or not path.parts:
            raise ConfigError(f"{where}.include takes paths inside cwd, such as node_modules.")


def split_command(text: str, where: str) -> list[str]:
    """Split as a shell would, though none is run."""
    try:
        command = shlex.split(text)
    except ValueError as error:
        raise ConfigError(f"{where} is not a command: {str(error).lower()}.") from None
    if not command:
        raise ConfigError(f'{where} needs a command, such as "opencode acp".')
    return command


def check_variable(name: str, where: str) -> None:
    if name and not _VARIABLE.fullmatch(name):  # it may be the key itself, so it is not shown
        raise ConfigError(f"{where} takes the name of an environment variable, such as MY_KEY.")


def check_api(name: str | None, where: str) -> None:
    if name is not None and name not in APIS:
        raise ConfigError(f"{where} cannot be {name!r}. {suggest(name, APIS)}")


def check_dialects(names: list[str], where: str) -> None:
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


def complete(upstreams: list[Json], file: str) -> None:
    """Give each its final URL or folder, and a name."""
    taken: set[str] = set()
    for number, upstream in enumerate(upstreams):
        if upstream.get("name") in taken:
            raise ConfigError(f"{file}: upstreams[{number}].name is used twice. Change one.")
        name = _complete_command(upstream) if "command" in upstream else _complete_url(upstream)
        upstream["name"] = upstream.get("name") or (f"{name}#{number}" if name in taken else name)
        taken.add(upstream["name"])
    for upstream in upstreams:
        if upstream.get("model_upstream"):
            _check_model_upstream(upstream, upstreams)


def _check_model_upstream(agent: Json, upstreams: list[Json]) -> None:
    name, where = agent["model_upstream"], f"model_upstream of the agent {agent['name']}"
    apis = {one["name"]: one.get("api", Upstream().api) for one in upstreams if "url" in one}
    if name not in apis:
        raise ConfigError(f"{where} must name an upstream with a url. {suggest(name, apis)}")
    if apis[name] not in (spoken := (preset_of(agent["command"]) or UNKNOWN).model_apis):
        speaks = " or ".join(spoken) or "none of them"
        raise ConfigError(f"{where} has the API {apis[name]}, and the agent speaks {speaks}.")


def _complete_url(upstream: Json) -> str:
    api, url = APIS[upstream.get("api", Upstream().api)], upstream["url"].strip()
    if not isinstance(api, HttpApi):
        raise ConfigError(f'The API {api.name} has no URL. Pass --agent "COMMAND" instead.')
    upstream["url"] = url.partition("#")[0] if api.url_is_endpoint else base_url(url, "url")
    return str(urlsplit(url).netloc)


def _complete_command(upstream: Json) -> str:
    if upstream["api"] != COMMAND_API:
        raise ConfigError(f"An upstream with a command speaks {COMMAND_API}, and no other API.")
    folder = Path(upstream.get("cwd", "")).expanduser().absolute()
    if not folder.is_dir():
        raise ConfigError(f"The agent's folder {folder} does not exist. Make it, or change cwd.")
    upstream["cwd"] = str(folder.resolve())
    upstream["include"] = [PurePath(path).as_posix() for path in upstream.get("include", ())]
    upstream["reach"] = sorted(set(upstream.get("reach", ())))
    name = PurePath(upstream["command"][0]).name
    upstream["command"] = full_command(upstream["command"])
    return name
