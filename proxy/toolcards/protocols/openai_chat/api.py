"""Chat completions as an upstream's API."""

import re
from dataclasses import replace

from toolcards.history.memory import hash_of
from toolcards.history.rebuild import History
from toolcards.history.steps import Rules
from toolcards.jsontext import Json, integer, member, objects, present
from toolcards.model.request import Request, Tool, bad_request
from toolcards.model.session import Session
from toolcards.protocols.api import (
    NO_PARAMETERS,
    HttpApi,
    Outgoing,
    body_bytes,
    is_unchanged,
    offered_tools,
    refuse_untranslatable,
    streams,
    undeclared_tools,
)
from toolcards.protocols.decoder import Decoder, DecoderOptions, Expected
from toolcards.protocols.model_rules import ModelRule, sampling
from toolcards.protocols.openai_chat import NAME
from toolcards.protocols.openai_chat.decoder import ChatDecoder
from toolcards.protocols.openai_chat.dump import (
    add_bridges,
    dump_messages,
    move_media,
    place_system,
)
from toolcards.protocols.openai_chat.load import NO_CALLS
from toolcards.protocols.upstream import Upstream

# Other protocols end in [DONE] too, so it counts only when nothing came before it.
_MARKS = re.compile(
    rb'"choices": ?\[|^event: ?hermes\.|^data: ?\{"error"|\A\s*data: ?\[DONE\]', re.MULTILINE
)
# Vendors refuse to stream these, or give less of them in a stream.
_UNSTREAMED = ("audio", "best_of", "prompt_logprobs", "use_beam_search")
_LONGEST_USER = 64


class ChatApi(HttpApi):
    name = NAME
    # MindRoom and Hermes drop tool messages.
    history = "inline"
    valid_id = re.compile(r"(?s).{1,40}")
    session_in_header = keeps_cut_turns = has_other_routes = True
    asks_approval = False
    blocks_are_fields = True
    forwarded_headers = ("openai-beta",)

    def rules(self, upstream: Upstream) -> Rules:
        def takes_any_id(model: str) -> bool:
            return "long_ids" in upstream.rules_for(model)

        return replace(super().rules(upstream), takes_any_id=takes_any_id)

    def dump_request(
        self, request: Request, history: History, upstream: Upstream, session: Session
    ) -> Outgoing:
        own, rules = request.protocol == NAME, upstream.rules_for(request.model)
        body, steps = dict(request.body) if own else _translated(request, rules), history.steps
        if not own:
            steps = place_system(steps, only_one="one_system_message" in rules)
            steps = move_media(steps, history.changes)
        if upstream.short_ids or "no_user_after_tool" in rules:
            steps = add_bridges(steps, history.changes)
        if "empty_tool_calls" in rules and set(history.changes) == {NO_CALLS} and own:
            request = replace(request, repairs=[])  # Mistral's own SDK sends them
            history.changes.clear()
        # With tools in the request, DeepSeek refuses any earlier reply that lacks its reasoning.
        all_reasoning = "all_reasoning" in rules and bool(request.tools)
        if not is_unchanged(request, steps, NAME):
            body["messages"] = dump_messages(steps, own=own, all_reasoning=all_reasoning)
        if undeclared := undeclared_tools(request, history, upstream):
            body["tools"] = [*objects(body.get("tools")), *map(_tool, undeclared)]
        body["model"] = request.model
        # MindRoom leaves the tags out of a reply that is not streamed.
        can_stream = all(body.get(key) is None or body[key] is False for key in _UNSTREAMED)
        if request.stream or (streams(request, upstream) and can_stream):
            body["stream"] = True
            if request.settings.needs_usage and upstream.stream_usage:
                body["stream_options"] = {**member(body, "stream_options"), "include_usage": True}
        expected = Expected(
            choices=max(1, integer(body, "n") or 1),
            client_tools=frozenset(tool.name for tool in request.tools),
            others_are_cards=request.others_are_cards,
            all_reasoning=all_reasoning,
        )
        return Outgoing("chat/completions", body_bytes(request, body), expected=expected)

    def decoder(self, options: DecoderOptions) -> Decoder:
        return ChatDecoder(options)

    def recognises(self, reply: bytes) -> bool:
        return bool(_MARKS.search(reply))


def _translated(request: Request, rules: frozenset[ModelRule]) -> Json:
    refuse_untranslatable(request, NAME)
    settings, user = request.settings, request.settings.user
    if (effort := settings.reasoning_effort) in ("xhigh", "max"):
        effort = "high" if "effort_up_to_high" in rules else "xhigh"
    most = "max_completion_tokens" if "max_completion_tokens" in rules else "max_tokens"
    body = present(
        model=request.model,
        reasoning_effort=None if "no_reasoning_effort" in rules else effort,
        stop=settings.stop or None,
        user=hash_of(user) if len(user) > _LONGEST_USER else user or None,
        **{most: settings.max_tokens},
        **sampling(settings, rules),
    )
    if settings.schema:
        asked = member(member(settings.extra, "response_format"), "json_schema")
        shape = {"name": "reply", **asked, "schema": settings.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": shape}
    elif settings.json_object:
        body["response_format"] = {"type": "json_object"}
    if tools := offered_tools(request):
        body["tools"] = list(map(_tool, tools))
        if settings.required_tool:
            body["tool_choice"] = {"type": "function", "function": {"name": settings.required_tool}}
        elif settings.tool_choice:
            body["tool_choice"] = settings.tool_choice
        if not settings.parallel_calls:
            body["parallel_tool_calls"] = False
    return body


def _tool(tool: Tool) -> Json:
    if tool.schema is None:
        raise bad_request(
            f"The tool {tool.name!r} is built into the client's API, and a chat completions "
            "upstream cannot take it."
        )
    function = present(
        name=tool.name, description=tool.description or None, strict=tool.strict or None
    )
    return {
        "type": "function",
        "function": {**function, "parameters": tool.schema or NO_PARAMETERS},
    }
