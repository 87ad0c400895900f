"""A request's settings and tools, from one API into the other. Messages are `history`'s job."""

from toolcards.jsontext import Json, member, objects, string
from toolcards.protocols.anthropic.blocks import UnsupportedError

_NO_PARAMETERS = {"type": "object", "properties": {}}
_THINKING_BUDGET = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 32000}
# Anthropic's own settings, which a chat client can send as extra body fields.
_ANTHROPIC_EXTRAS = (
    "top_k",
    "thinking",
    "mcp_servers",
    "container",
    "context_management",
    "output_config",
    "cache_control",
)


def _pick(body: Json, *keys: str) -> Json:
    return {key: body[key] for key in keys if body.get(key) is not None}


def to_anthropic(body: Json, max_tokens: int) -> Json:
    if body.get("n") not in (None, 1):
        raise UnsupportedError("An Anthropic upstream gives one choice, so `n` must be 1.")
    out = _pick(body, "model", "temperature", "top_p", *_ANTHROPIC_EXTRAS)
    if isinstance(out.get("temperature"), int | float):
        out["temperature"] = min(out["temperature"], 1)
    if stop := body.get("stop"):
        out["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if user := string(body, "user"):
        out["metadata"] = {"user_id": user}
    if schema := member(member(body, "response_format"), "json_schema").get("schema"):
        shape = {"type": "json_schema", "schema": schema}
        out["output_config"] = {"format": shape, **member(out, "output_config")}
    if tools := [_anthropic_tool(tool) for tool in objects(body.get("tools"))]:
        out.update(tools=tools, **_anthropic_choice(body))
    asked = body.get("max_completion_tokens") or body.get("max_tokens")
    budget = _THINKING_BUDGET.get(string(body, "reasoning_effort"), 0)
    if isinstance(asked, int):
        budget = min(budget, asked - 1)
    forced = member(out, "tool_choice").get("type") in ("any", "tool")
    if budget >= _THINKING_BUDGET["minimal"] and "thinking" not in out and not forced:
        out["thinking"] = {"type": "enabled", "budget_tokens": budget}
        for refused_with_thinking in ("temperature", "top_p", "top_k"):
            out.pop(refused_with_thinking, None)
    spent = member(out, "thinking").get("budget_tokens")
    out["max_tokens"] = asked or max_tokens + (spent if isinstance(spent, int) else 0)
    return out


def _anthropic_tool(tool: Json) -> Json:
    if "function" not in tool:
        return tool  # one of Anthropic's server tools
    function = member(tool, "function")
    schema = {**_NO_PARAMETERS, **member(function, "parameters")}
    described = _pick(function, "name", "description")
    return {**described, "input_schema": schema, **_pick(tool, "cache_control")}


def _anthropic_choice(body: Json) -> Json:
    choice: Json = {}
    if name := string(member(member(body, "tool_choice"), "function"), "name"):
        choice = {"type": "tool", "name": name}
    elif word := string(body, "tool_choice"):
        choice = {"type": "any" if word == "required" else word}
    if body.get("parallel_tool_calls") is False and choice.get("type") != "none":
        choice = {"type": "auto", **choice, "disable_parallel_tool_use": True}
    return {"tool_choice": choice} if choice else {}


def to_chat(body: Json) -> Json:
    out = _pick(body, "model", "max_tokens", "temperature", "top_p")
    if stop := body.get("stop_sequences"):
        out["stop"] = stop
    if user := string(member(body, "metadata"), "user_id"):
        out["user"] = user
    if schema := member(member(body, "output_config"), "format").get("schema"):
        shape = {"name": "reply", "schema": schema}
        out["response_format"] = {"type": "json_schema", "json_schema": shape}
    if tools := [_chat_tool(tool) for tool in objects(body.get("tools"))]:
        out["tools"] = tools
        choice = member(body, "tool_choice")
        if choice.get("type") == "tool":
            out["tool_choice"] = {"type": "function", "function": {"name": choice.get("name")}}
        elif choice:
            out["tool_choice"] = "required" if choice.get("type") == "any" else choice.get("type")
        if choice.get("disable_parallel_tool_use"):
            out["parallel_tool_calls"] = False
    return out


def _chat_tool(tool: Json) -> Json:
    if "input_schema" not in tool:
        raise UnsupportedError(
            f"The tool {string(tool, 'name') or string(tool, 'type')!r} is built into Anthropic's "
            "API, and a chat completions upstream cannot take it."
        )
    function = {**_pick(tool, "name", "description"), "parameters": tool["input_schema"]}
    return {"type": "function", "function": function}


def declared(names: list[str], api: str) -> list[Json]:
    """Declarations for tools that occur only in the history."""
    about = "Used earlier in this conversation. It cannot be called now."
    tools = [
        {"type": "function", "function": {"name": name, "description": about}} for name in names
    ]
    for tool in tools:
        member(tool, "function")["parameters"] = _NO_PARAMETERS
    return tools if api == "openai" else [_anthropic_tool(tool) for tool in tools]
