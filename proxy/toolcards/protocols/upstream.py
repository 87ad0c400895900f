"""What the config says of one backend."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from toolcards.markup import DIALECTS
from toolcards.model.messages import Mode
from toolcards.protocols.model_rules import ModelRule, rules_of


class Upstream(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    url: str = ""
    # In place of a URL, an agent to start, with its folder and further variables.
    command: tuple[str, ...] = ()
    cwd: str = ""
    env: dict[str, str] = field(default_factory=dict)
    in_place: bool = False
    sandbox: bool = True
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    share: tuple[str, ...] = ()
    reach: tuple[Annotated[int, Meta(ge=1024, le=61000)], ...] = ()
    model_upstream: str = ""
    name: str = ""
    api: str = "openai"
    history: Mode | None = None
    models: tuple[str, ...] = ()
    key_env: str = ""
    dialects: tuple[str, ...] = tuple(DIALECTS)
    sessions: bool = True
    session_header: str = "X-Session-Id"
    forward_headers: tuple[str, ...] = ()
    max_tokens: Annotated[int, Meta(gt=0)] = 8192
    stream_usage: bool = True
    short_ids: bool = False
    declare_tools: bool = False
    always_stream: bool = True
    key_header: str = ""
    proxy: str | None = None
    reuse_connections: bool = True
    model_rules: tuple[ModelRule, ...] | None = None
    tasks: Literal["local", "backend"] | None = None
    permissions: Literal["ask", "deny", "allow"] = "ask"
    on_disconnect: Literal["cancel", "finish"] = "cancel"

    def rules_for(self, model: str) -> frozenset[ModelRule]:
        return rules_of(model) if self.model_rules is None else frozenset(self.model_rules)

    @property
    def model_names(self) -> list[str]:
        """Those of `models` that are no patterns."""
        return [model for model in self.models if not set(model) & set("*?[")]

    def choice_in(self, model: str) -> str | None:
        """For a coding agent, what follows its name in `NAME/MODEL:MODE`. None for another name."""
        names = [*self.model_names, self.name] if self.command else []
        if model in names:
            return ""
        fitting = (name for name in names if model.startswith((f"{name}/", f"{name}:")))
        return next((model.removeprefix(name) for name in fitting), None)
