"""The settings and tools of another protocol's request, in Anthropic's terms."""

from toolcards.jsontext import Json, member, present
from toolcards.model.request import Request, Settings, Tool, bad_request
from toolcards.protocols.anthropic.dump import cache_mark
from toolcards.protocols.api import NO_PARAMETERS

_THINKING_BUDGET = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 32000}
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


def translate(request: Request, max_tokens: int) -> Json:
    settings = request.settings
    if settings.choices != 1:
        raise bad_request("An Anthropic upstream gives one choice, so `n` must be 1.")
    body = present(
        model=request.model,
        temperature=settings.temperature,
        top_p=settings.top_p,
        **{key: settings.extra.get(key) for key in _EXTRAS},
    )
    if isinstance(settings.temperature, int | float):
        body["temperature"] = min(settings.temperature, 1)
    if stop := settings.stop:
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if settings.user:
        body["metadata"] = {"user_id": settings.user}
    if settings.schema:
        shape = {"type": "json_schema", "schema": settings.schema}
        body["output_config"] = {"format": shape, **member(body, "output_config")}
    if request.tools:
        body.update(tools=list(map(dump_tool, request.tools)), **_tool_choice(settings))
    _add_thinking(body, settings)
    spent = member(body, "thinking").get("budget_tokens")
    body["max_tokens"] = settings.max_tokens or max_tokens + (spent if type(spent) is int else 0)
    return body


def dump_tool(tool: Tool) -> Json:
    if tool.schema is None:
        return tool.original  # one of Anthropic's server tools
    described = present(name=tool.name, description=tool.description or None)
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


def _add_thinking(body: Json, settings: Settings) -> None:
    budget = _THINKING_BUDGET.get(str(settings.reasoning_effort), 0)
    if isinstance(settings.max_tokens, int):
        budget = min(budget, settings.max_tokens - 1)
    forced = member(body, "tool_choice").get("type") in ("any", "tool")
    if budget >= _THINKING_BUDGET["minimal"] and "thinking" not in body and not forced:
        body["thinking"] = {"type": "enabled", "budget_tokens": budget}
        for refused_with_thinking in ("temperature", "top_p", "top_k"):
            body.pop(refused_with_thinking, None)
