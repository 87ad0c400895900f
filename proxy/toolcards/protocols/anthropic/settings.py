"""The settings and tools of another protocol's request, in Anthropic's terms."""

from toolcards.history.memory import hash_of
from toolcards.jsontext import Json, member, present
from toolcards.model.request import Request, Settings, Tool, bad_request
from toolcards.protocols.anthropic import NAME
from toolcards.protocols.anthropic.dump import cache_mark
from toolcards.protocols.api import NO_PARAMETERS, offered_tools, refuse_untranslatable
from toolcards.protocols.model_rules import ModelRule, sampling

_THINKING_BUDGET = {
    "minimal": 1024,
    "low": 2048,
    "medium": 8192,
    "high": 16384,
    "xhigh": 32000,
    "max": 32000,
}
# Anthropic's own settings, which a chat client can send as extra body fields.
_EXTRAS = (
    "top_k",
    "thinking",
    "mcp_servers",
    "container",
    "context_management",
    "output_config",
    "cache_control",
)
_LONGEST_USER = 256


def translate(request: Request, max_tokens: int, rules: frozenset[ModelRule]) -> Json:
    refuse_untranslatable(request, NAME)
    settings = request.settings
    if settings.choices != 1:
        raise bad_request("An Anthropic upstream gives one choice, so `n` must be 1.")
    body = present(
        model=request.model,
        **sampling(settings, rules),
        **{key: settings.extra.get(key) for key in _EXTRAS},
    )
    if "no_sampling" in rules:
        body.pop("top_k", None)
    if isinstance(body.get("temperature"), int | float):
        body["temperature"] = min(settings.temperature, 1)
    if stop := settings.stop:
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if user := settings.user:
        body["metadata"] = {"user_id": hash_of(user) if len(user) > _LONGEST_USER else user}
    if settings.schema:
        shape = {"type": "json_schema", "schema": settings.schema}
        body["output_config"] = {"format": shape, **member(body, "output_config")}
    if tools := offered_tools(request):
        body.update(tools=list(map(dump_tool, tools)), **_tool_choice(settings))
    if "adaptive_thinking" in rules:
        _add_effort(body, settings)
    else:
        _add_budget(body, settings)
    spent = member(body, "thinking").get("budget_tokens")
    usual = max_tokens + (spent if type(spent) is int else 0)
    body["max_tokens"] = usual if settings.max_tokens is None else settings.max_tokens
    return body


def dump_tool(tool: Tool) -> Json:
    if "custom" in tool.original:
        raise bad_request(
            f"The tool {tool.name!r} is a custom tool, and an Anthropic upstream cannot take it."
        )
    if tool.schema is None:
        return tool.original  # one of Anthropic's server tools
    described = present(
        name=tool.name, description=tool.description or None, strict=tool.strict or None
    )
    schema = {**NO_PARAMETERS, **tool.schema}
    return {**described, "input_schema": schema, **cache_mark(tool.original)}


def _tool_choice(settings: Settings) -> Json:
    choice: Json = {}
    if settings.required_tool:
        choice = {"type": "tool", "name": settings.required_tool}
    elif word := settings.tool_choice:
        choice = {"type": "any" if word == "required" else word}
    if not settings.parallel_calls and choice.get("type") != "none":
        choice = {"type": "auto", **choice, "disable_parallel_tool_use": True}
    return {"tool_choice": choice} if choice else {}


def _may_think(body: Json) -> bool:
    """Thinking is refused where a call is forced, and the client's own setting stands."""
    forced = member(body, "tool_choice").get("type") in ("any", "tool")
    return "thinking" not in body and not forced


def _add_effort(body: Json, settings: Settings) -> None:
    if (effort := settings.reasoning_effort) in (None, "none"):
        return
    effort = "low" if effort == "minimal" else effort
    body["output_config"] = {"effort": effort, **member(body, "output_config")}
    if _may_think(body):
        body["thinking"] = {"type": "adaptive"}


def _add_budget(body: Json, settings: Settings) -> None:
    budget = _THINKING_BUDGET.get(str(settings.reasoning_effort), 0)
    if isinstance(settings.max_tokens, int):
        budget = min(budget, settings.max_tokens - 1)
    if budget >= _THINKING_BUDGET["minimal"] and _may_think(body):
        body["thinking"] = {"type": "enabled", "budget_tokens": budget}
        for refused_with_thinking in ("temperature", "top_p", "top_k"):
            body.pop(refused_with_thinking, None)
