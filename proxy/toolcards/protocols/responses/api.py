"""The Responses API as an upstream."""

import re

from toolcards.history.rebuild import History
from toolcards.jsontext import Json, member, objects, present, string, without
from toolcards.model.messages import Answer, Message
from toolcards.model.request import Request
from toolcards.model.session import Session
from toolcards.protocols.api import (
    HttpApi,
    Outgoing,
    Probe,
    body_bytes,
    streams,
    undeclared_tools,
)
from toolcards.protocols.decoder import Decoder, DecoderOptions, Expected
from toolcards.protocols.recap import as_one_message, instructions
from toolcards.protocols.responses import NAME, written
from toolcards.protocols.responses.decoder import ResponseDecoder
from toolcards.protocols.responses.dump import dump_items, dump_output, in_short_parts
from toolcards.protocols.responses.settings import dump_tool, translate
from toolcards.protocols.upstream import Upstream

_MARKS = re.compile(rb'"type": ?"response\.\w|"object": ?"response"')
# The second is vLLM's, which stores nothing by default.
_LOST = re.compile(rb"previous[_ ]response|response with id \S+ not found", re.IGNORECASE)
# If a chain begins with no history, Hermes doubles its history on every turn. It keeps an entry
# of this kind from its model.
_HERMES_OPENING = [{"role": "session_meta", "content": ""}]
# The history modes in which calls cannot go back as the items that a client has.
_REWRITE = ("inline", "off")


class ResponsesApi(HttpApi):
    name = NAME
    valid_id = re.compile(r"(?s).{1,64}")
    has_other_routes = True
    has_memory = True
    forwarded_headers = ("openai-beta",)
    probe = Probe(
        "Hermes", Outgoing("health", method="GET"), (200,), rb'"hermes-agent"', "/v1", rb'"hermes'
    )

    def dump_request(
        self, request: Request, history: History, upstream: Upstream, session: Session
    ) -> Outgoing:
        own, rules = request.protocol == NAME, upstream.rules_for(request.model)
        undeclared = undeclared_tools(request, history, upstream)
        if own:
            body = written.with_tools(request.body, list(map(dump_tool, undeclared)))
        else:
            body = translate(request, rules, undeclared)
        previous = string(session.handle, "response")
        answers = [step for step in history.steps if isinstance(step, Answer)]
        is_hermes = "hermes" in rules or any(step.handle.get("hermes") for step in answers)
        needs_steps = history.decisions or (answers and (is_hermes or upstream.history in _REWRITE))
        if own and not needs_steps:
            previous = previous if is_hermes else ""
            body.update(present(input=written.input_of(request.body)))
            history.changes[:] = [one for one in history.changes if one.kind == "declared_tools"]
        else:
            body = without(body, "instructions")
            body.update(present(instructions=instructions(history.steps) or None))
            body["input"] = _input(request, history, session, is_hermes)
        if is_hermes and isinstance(body.get("input"), list):
            body["input"] = list(map(in_short_parts, body["input"]))
        body["model"] = request.model
        if previous and not body.get("conversation"):  # the two exclude each other
            body["previous_response_id"] = previous
        elif is_hermes:
            body.setdefault("conversation_history", _HERMES_OPENING)
        if streams(request, upstream) or not own:
            body["stream"] = streams(request, upstream)
        # Some servers take an approval only in a chain, so one is kept even where sessions are off.
        asks = any(tool.get("type") == "mcp" for tool in objects(body.get("tools")))
        if not (own or asks or previous or (upstream.sessions and session.id)):
            body["store"] = False
            if "max_completion_tokens" in rules:  # OpenAI's reasoning models
                body.setdefault("include", ["reasoning.encrypted_content"])
        handle: Json = {"response": previous, "hermes": is_hermes}
        if answers and (programs := member(answers[-1].handle, "programs")):
            handle["programs"] = programs
        if history.decisions:
            handle["open"] = session.handle.get("open", [])
        functions = frozenset(tool.name for tool in request.tools if tool.schema is not None)
        expected = Expected(
            client_tools=written.client_tools(request.body) if own else functions,
            forwarded=own,
            others_are_cards=not body.get("prompt"),  # a stored prompt has tools of its own
            handle=handle,
        )
        return Outgoing("responses", body_bytes(request, body), expected=expected)

    def needs_only_new(self, request: Request, handle: Json, history: History) -> bool:
        """A hosted tool may ask for an approval, whose answer may need the whole."""
        is_chained = handle.get("response") and (request.protocol != NAME or handle.get("hermes"))
        return bool(is_chained) and all(tool.schema is not None for tool in request.tools)

    def decoder(self, options: DecoderOptions) -> Decoder:
        return ResponseDecoder(options)

    def recognises(self, reply: bytes) -> bool:
        return bool(_MARKS.search(reply))

    def lost_session(self, status: int, body: bytes) -> bool:
        return status in (400, 404, 422) and bool(_LOST.search(body))


def _input(request: Request, history: History, session: Session, is_hermes: bool) -> list[Json]:
    steps, chained = history.steps, string(session.handle, "response")
    if history.decisions:
        owed = session.handle.get("owed", ())
        before = (
            _results(request, history, owed) if chained else dump_items(steps, history.decisions)
        )
        return before + [
            {"type": "mcp_approval_response", "approval_request_id": call, "approve": word != "no"}
            for call, word in history.decisions.items()
        ]
    if chained:
        return _new_items(history)
    if is_hermes and any(isinstance(step, Answer) and step.calls for step in steps):
        return dump_items([Message("user", as_one_message(steps))])  # it drops calls in its input
    return dump_items(steps)


def _new_items(history: History) -> list[Json]:
    steps = history.new_steps()
    if steps and isinstance(last := steps[0], Answer):
        results = [dump_output(call) for call in last.calls if call.runner == "client"]
        return results + dump_items(steps[1:])
    return dump_items(steps)


def _results(request: Request, history: History, owed: list[str]) -> list[Json]:
    """Those of the client's calls that came beside a request for approval."""
    if request.protocol == NAME:
        return written.outputs(request.body, owed)
    calls = (call for step in history.steps if isinstance(step, Answer) for call in step.calls)
    return [dump_output(call) for call in calls if call.id in owed]
