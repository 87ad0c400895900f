"""What a preset says about an agent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from toolcards.jsontext import Json


@dataclass(frozen=True, kw_only=True)
class ModelRoute:
    """Where the agent reaches its `model_upstream`."""

    # Such as http://127.0.0.1:41000. The routes begin with /v1.
    origin: str
    token: str
    # The upstream's API: "openai", "responses" or "anthropic".
    api: str
    # The upstream's `models` that are no patterns.
    models: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Situation:
    """What a preset is told before each start of its agent."""

    command: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str
    # The folder in which the agent will find `Launch.files`.
    files: str
    ask_before_commands: bool
    ask_before_edits: bool
    model: ModelRoute | None = None


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What a preset adds to the command and the variables that the config gives."""

    arguments: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    # Text by file name, executable if it begins with "#!". In a sandbox they cannot be changed.
    files: Mapping[str, str] = field(default_factory=dict)
    # The `_meta` of `session/new` and `session/load`.
    session_meta: Json = field(default_factory=dict)
    # The mode to which each session is set before its first prompt.
    mode: str = ""
    # The `authenticate` method to try if it wants a login. It must need no terminal or browser.
    auth_method: str = ""


@dataclass(frozen=True, kw_only=True)
class Preset:
    name: str
    command: tuple[str, ...]
    # Its npm package, by which a command such as `npx PACKAGE` is recognised too.
    package: str
    launch: Callable[[Situation], Launch]
    # Patterns for the account's variables that it gets in a sandbox.
    variables: tuple[str, ...] = ()
    # Patterns for paths in the account's home that it may read. They must hold no sessions.
    settings: tuple[str, ...] = ()
    # Files under the account's home that hold its login, which it may refresh.
    logins: tuple[str, ...] = ()
    # The APIs of a `model_upstream` that `launch` can point it at.
    model_apis: tuple[str, ...] = ()
