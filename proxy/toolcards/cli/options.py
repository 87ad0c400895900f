"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from toolcards.config.load import load_config
from toolcards.config.model import Config, ConfigError
from toolcards.presets import PRESETS
from toolcards.protocols.registry import APIS

ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", help="A TOML config file.")]
Upstream = Annotated[
    str | None, Option(metavar="URL", help="The backend's base, such as http://127.0.0.1:8765/v1.")
]
Agent = Annotated[
    str | None,
    Option(metavar="NAME_OR_COMMAND", help=f"A coding agent to start: {', '.join(PRESETS)}."),
]
Cwd = Annotated[
    str | None, Option(metavar="DIR", help="The agent's folder.", show_default="this one")
]
InPlace = Annotated[
    bool, Option("--in-place", help="Let the agent work in that folder itself, and not in copies.")
]
NoSandbox = Annotated[
    bool, Option("--no-sandbox", help="Give the agent, and all who can chat, the proxy's account.")
]
Api = Annotated[
    str | None, Option(metavar="NAME", help=f"The API that it speaks: {', '.join(APIS)}.")
]
History = Annotated[
    str | None, Option(metavar="inline|native|off", help="How earlier calls are given back to it.")
]
Host = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="The address to listen on.", show_default="127.0.0.1"),
]
Port = Annotated[
    int | None, Option(metavar="NUMBER", help="The port to listen on.", show_default="8790")
]
Store = Annotated[
    str | None, Option(metavar="PATH_OR_URL", help="A SQLite file or a postgresql:// URL.")
]


def of_agent(in_place: bool, no_sandbox: bool) -> dict[str, bool | None]:
    """A switch that is off was not given."""
    return {"in_place": in_place or None, "sandbox": False if no_sandbox else None}


def settings(file: Path | None, **flags: object) -> Config:
    return load_config(file, os.environ, **flags)


def settings_with_upstream(file: Path | None, **flags: object) -> Config:
    config = settings(file, **flags)
    if not config.upstreams:
        raise ConfigError(
            "No upstream is set. Pass --upstream URL or --agent COMMAND, set TOOLCARDS_UPSTREAM, "
            "or add [[upstreams]] to the config file. To try it without a backend, run: "
            "toolcards demo"
        )
    return config
