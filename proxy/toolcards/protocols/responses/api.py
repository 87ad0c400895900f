"""The Responses API as an upstream."""

import re

from toolcards.history.memory import hash_of
from toolcards.history.rebuild import History
from toolcards.jsontext import Json, dumps, member, present, string
from toolcards.model.messages import Answer, Message
from toolcards.model.request import Request, Settings, Tool, bad_request
from toolcards.model.session import Session
from toolcards.protocols.api import (
    NO_PARAMETERS,
    HttpApi,
    Outgoing,
    Probe,
    offered_tools,
    streams,
    undeclared_tools,
)
from toolcards.protocols.decoder import Decoder, DecoderOptions, Expected
from toolcards.protocols.model_rules import ModelRule, sampling
from toolcards.protocols.recap import as_one_message, instructions
from toolcards.protocols.responses import NAME
from toolcards.protocols.responses.decoder import ResponseDecoder
from toolcards.protocols.responses.dump import dump_items, dump_output
from toolcards.protocols.upstream import Upstream

_MARKS = re.compile(rb'"type": ?"response\.\w|"object": ?"response"')
_LOST = re.compile(rb"previous[_ ]response", re.IGNORECASE)
_LONGEST_USER = 64
# If a chain begins with no history, Hermes doubles its history on every turn. It keeps an entry
# of this kind from its model.
_HERMES_OPENING = [{"role": "session_meta", "content": ""}]
# Fields that a client may add to its request, and that mean the same here.
_PASSED = ("include", "metadata", "prompt_cache_key", "safety_identifier", "service_tier")
_HOSTED_TOOLS = re.compile(
    r"(?:web|file|x|tool)_search(?:_preview)?|code_interpreter|image_generation|mcp|shell"
)


class ResponsesApi(HttpApi):
    name = NAME
    valid_id = re.compile(r"(?s).{1,64}")
    has_other_routes = True
    forwarded_headers = ("openai-beta",)
    probe = Probe(
        "Hermes", Outgoing("health", method="GET"), (200,), rb'"hermes-agent"', "/v1", rb'"hermes'
    )

    def dump_request(
        self, request: Request, history: History, upstream: Upstream, session: Session
    ) -> Outgoing:
        rules, settings = upstream.rules_for(request.model), request.settings
        _refuse_unsaid(settings)
        previous = string(session.handle, "response")
        answers = [step for step in history.steps if isinstance(step, Answer)]
        is_hermes = "hermes" in rules or any(step.handle.get("hermes") for step in answers)
        handle: Json = {"response": previous, "hermes": is_hermes}
        if history.decisions:
            items = _approvals(history)
            handle["open"] = session.handle.get("open", [])
        elif previous:
            items = _new_items(history)
        elif is_hermes and any(step.calls for step in answers):  # it drops calls in its input
            items = dump_items([Message("user", as_one_message(history.steps))])
        else:
            items = dump_items(history.steps)
        tools = [*offered_tools(request), *undeclared_tools(request, history, upstream)]
        user = settings.user
        body = present(
            model=request.model,
            input=items,
            instructions=instructions(history.steps) or None,
            previous_response_id=previous or None,
            stream=streams(request, upstream),
            max_output_tokens=settings.max_tokens,
            user=hash_of(user) if len(user) > _LONGEST_USER else user or None,
            reasoning=_reasoning(settings, rules),
            text=_text(settings),
            **sampling(settings, rules),
            **_tools(tools, settings),
        )
        if request.protocol != "anthropic":
            body.update((key, settings.extra[key]) for key in _PASSED if key in settings.extra)
        if is_hermes and not previous:
            body["conversation_history"] = _HERMES_OPENING
        # An approval can be answered only in a chain, even where sessions are off.
        asks = any(tool["type"] == "mcp" for tool in body.get("tools", ()))
        if not (asks or previous or (upstream.sessions and session.id)):
            body["store"] = False
            if "max_completion_tokens" in rules:  # OpenAI's reasoning models
                body.setdefault("include", ["reasoning.encrypted_content"])
        functions = frozenset(tool.name for tool in request.tools if tool.schema is not None)
        expected = Expected(client_tools=functions, handle=handle)
        return Outgoing("responses", dumps(body), expected=expected)

    def decoder(self, options: DecoderOptions) -> Decoder:
        return ResponseDecoder(options)

    def recognises(self, reply: bytes) -> bool:
        return bool(_MARKS.search(reply))

    def lost_session(self, status: int, body: bytes) -> bool:
        return status in (400, 404, 422) and bool(_LOST.search(body))


def _refuse_unsaid(settings: Settings) -> None:
    names = [name for name in settings.untranslatable if name != "web_search_options"]
    names += ["stop"] * bool(settings.stop) + ["n"] * (settings.choices != 1)
    if names:
        raise bad_request(
            f"This model's upstream speaks `{NAME}`, which has nothing for `{names[0]}`."
        )


def _new_items(history: History) -> list[Json]:
    steps = history.new_steps()
    if steps and isinstance(last := steps[0], Answer):
        results = [dump_output(call) for call in last.calls if call.runner == "client"]
        return results + dump_items(steps[1:])
    return dump_items(steps)


def _approvals(history: History) -> list[Json]:
    return [
        {
            "type": "mcp_approval_response",
            "approval_request_id": call_id,
            "approve": decision != "no",
        }
        for call_id, decision in history.decisions.items()
    ]


def _reasoning(settings: Settings, rules: frozenset[ModelRule]) -> Json | None:
    effort = settings.reasoning_effort
    if "no_reasoning_effort" in rules or not effort:
        return member(settings.extra, "reasoning") or None
    if effort in ("xhigh", "max"):
        effort = "high" if "effort_up_to_high" in rules else "xhigh"
    return {"effort": effort, "summary": "auto", **member(settings.extra, "reasoning")}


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
    spelled = list(map(_tool, tools))
    if (search := settings.extra.get("web_search_options")) is not None:
        size = search.get("search_context_size") if isinstance(search, dict) else None
        spelled.append(present(type="web_search", search_context_size=size))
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


def _tool(tool: Tool) -> Json:
    if tool.schema is not None:
        # Here a function is strict unless it says otherwise.
        described = present(
            name=tool.name, description=tool.description or None, strict=tool.strict
        )
        return {"type": "function", **described, "parameters": tool.schema or NO_PARAMETERS}
    if not _HOSTED_TOOLS.fullmatch(string(tool.original, "type")):
        raise bad_request(
            f"The tool {tool.name!r} is neither a function nor one that the upstream hosts."
        )
    return tool.original
