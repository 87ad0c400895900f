"""Chat completions as an upstream's API."""

import re

from toolcards.history.rebuild import History
from toolcards.jsontext import Json, integer, objects, present
from toolcards.model.request import Request, Tool, bad_request
from toolcards.model.session import Session
from toolcards.protocols.api import (
    NO_PARAMETERS,
    HttpApi,
    Outgoing,
    body_bytes,
    is_unchanged,
    undeclared_tools,
)
from toolcards.protocols.decoder import Decoder, DecoderOptions, Expected
from toolcards.protocols.openai_chat import NAME
from toolcards.protocols.openai_chat.decoder import ChatDecoder
from toolcards.protocols.openai_chat.dump import add_bridges, dump_messages, move_media
from toolcards.protocols.upstream import Upstream

_MARKS = re.compile(
    rb'"choices": ?\[|^event: ?hermes\.|^data: ?(?:\[DONE\]|\{"error")', re.MULTILINE
)


class ChatApi(HttpApi):
    name = NAME
    # MindRoom and Hermes drop tool messages.
    history = "inline"
    valid_id = re.compile(r"(?s).{1,40}")
    session_in_header = keeps_cut_turns = has_other_routes = True
    asks_approval = False
    forwarded_headers = ("openai-beta",)

    def dump_request(
        self, request: Request, history: History, upstream: Upstream, session: Session
    ) -> Outgoing:
        own = request.protocol == NAME
        body = dict(request.body) if own else _translated(request)
        steps = history.steps if own else move_media(history.steps, history.changes)
        steps = add_bridges(steps, history.changes)
        if not is_unchanged(request, steps, NAME):
            body["messages"] = dump_messages(steps, own=own)
        if undeclared := undeclared_tools(request, history, upstream):
            body["tools"] = [*objects(body.get("tools")), *map(_tool, undeclared)]
        # MindRoom leaves the tags out of a reply that is not streamed, so every reply is.
        body.update(model=request.model, stream=True)
        if request.settings.needs_usage and upstream.stream_usage:
            body["stream_options"] = {"include_usage": True}
        expected = Expected(choices=max(1, integer(body, "n") or 1))
        return Outgoing("chat/completions", body_bytes(request, body), expected=expected)

    def decoder(self, options: DecoderOptions) -> Decoder:
        return ChatDecoder(options)

    def recognises(self, reply: bytes) -> bool:
        return bool(_MARKS.search(reply))


def _translated(request: Request) -> Json:
    settings = request.settings
    body = present(
        model=request.model,
        max_tokens=settings.max_tokens,
        temperature=settings.temperature,
        top_p=settings.top_p,
        reasoning_effort=settings.reasoning_effort,
        stop=settings.stop or None,
        user=settings.user or None,
    )
    if settings.schema:
        shape = {"name": "reply", "schema": settings.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": shape}
    if request.tools:
        body["tools"] = list(map(_tool, request.tools))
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
    function = present(name=tool.name, description=tool.description or None)
    return {
        "type": "function",
        "function": {**function, "parameters": tool.schema or NO_PARAMETERS},
    }
