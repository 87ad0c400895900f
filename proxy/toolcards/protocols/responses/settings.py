"""The settings and tools of another protocol's request, in the terms of Responses."""

import re

from toolcards.history.memory import hash_of
from toolcards.jsontext import Json, integer, member, present, string
from toolcards.model.request import Request, Settings, Tool, bad_request
from toolcards.protocols.api import NO_PARAMETERS, offered_tools
from toolcards.protocols.model_rules import ModelRule, sampling
from toolcards.protocols.responses import NAME
from toolcards.protocols.responses.items import is_run_by_client

_LONGEST_USER = 64
# Fields that a client may add to its request or to a function, and that mean the same here.
_PASSED = ("include", "metadata", "prompt_cache_key", "safety_identifier", "service_tier")
_PASSED_OF_FUNCTION = ("allowed_callers", "defer_loading", "output_schema")
_HOSTED_TOOLS = re.compile(
    r"(?:(?:web|file|x|tool)_search(?:_preview)?|code_interpreter|image_generation|mcp|shell|clock"
    r"|programmatic_tool_calling|video_read)(?:_\d{4}_\d\d_\d\d)?"
)
# The effort for a thinking budget of at least so many tokens.
_EFFORTS = ((16384, "high"), (4096, "medium"), (1, "low"))


def translate(request: Request, rules: frozenset[ModelRule], undeclared: list[Tool]) -> Json:
    settings, user = request.settings, request.settings.user
    _refuse_unsaid(settings)
    body = present(
        max_output_tokens=settings.max_tokens,
        user=hash_of(user) if len(user) > _LONGEST_USER else user or None,
        reasoning=_reasoning(settings, rules),
        text=_text(settings),
        **sampling(settings, rules),
        **_tools([*offered_tools(request), *undeclared], settings),
    )
    if request.protocol != "anthropic":
        body.update((key, settings.extra[key]) for key in _PASSED if key in settings.extra)
    return body


def _refuse_unsaid(settings: Settings) -> None:
    names = [name for name in settings.untranslatable if name != "web_search_options"]
    names += ["stop"] * bool(settings.stop) + ["n"] * (settings.choices != 1)
    if names:
        raise bad_request(
            f"This model's upstream speaks `{NAME}`, which has nothing for `{names[0]}`."
        )


def _reasoning(settings: Settings, rules: frozenset[ModelRule]) -> Json | None:
    thinking = member(settings.extra, "thinking")  # Anthropic's
    budget, thinks = integer(thinking, "budget_tokens") or 0, thinking.get("type")
    effort = settings.reasoning_effort or next(
        (e for least, e in _EFFORTS if budget >= least), None
    )
    if "no_reasoning_effort" in rules or not (effort or thinks == "adaptive"):
        return member(settings.extra, "reasoning") or None
    if effort in ("xhigh", "max"):
        effort = "high" if "effort_up_to_high" in rules else "xhigh"
    return {**present(effort=effort, summary="auto"), **member(settings.extra, "reasoning")}


def _text(settings: Settings) -> Json | None:
    shape: Json | None = {"type": "json_object"} if settings.json_object else None
    if settings.schema:
        asked = member(member(settings.extra, "response_format"), "json_schema")
        shape = {
            "name": "reply",
            "strict": False,
            **asked,
            "type": "json_schema",
            "schema": settings.schema,
        }
    return present(format=shape, verbosity=settings.extra.get("verbosity")) or None


def _tools(tools: list[Tool], settings: Settings) -> Json:
    spelled = list(map(dump_tool, tools))
    if settings.extra.get("web_search_options") is not None:
        spelled.append(_web_search(member(settings.extra, "web_search_options")))
    if not spelled:
        return {}
    forced = (
        {"type": "function", "name": settings.required_tool} if settings.required_tool else None
    )
    return present(
        tools=spelled,
        tool_choice=forced or settings.tool_choice or None,
        parallel_tool_calls=None if settings.parallel_calls else False,
    )


def _web_search(options: Json) -> Json:
    place = options.get("user_location") and member(member(options, "user_location"), "approximate")
    return present(
        type="web_search",
        search_context_size=options.get("search_context_size"),
        user_location=None if place is None else {"type": "approximate", **(place or {})},
    )


def dump_tool(tool: Tool) -> Json:
    if tool.schema is not None:
        # Here a function is strict unless it says otherwise.
        described = present(
            name=tool.name, description=tool.description or None, strict=tool.strict
        )
        function = member(tool.original, "function")
        described.update((key, function[key]) for key in _PASSED_OF_FUNCTION if key in function)
        return {"type": "function", **described, "parameters": tool.schema or NO_PARAMETERS}
    if is_run_by_client(tool.original) or not _HOSTED_TOOLS.fullmatch(
        string(tool.original, "type")
    ):
        raise bad_request(
            f"The tool {tool.name!r} is neither a function nor one that the upstream hosts."
        )
    return tool.original
