"""Messages as an upstream's API."""

import re

from toolcards.history.rebuild import History
from toolcards.jsontext import Json, dumps, loads, member, objects, string, without
from toolcards.model.caller import Caller
from toolcards.model.messages import (
    SYSTEM_ROLES,
    Answer,
    AnyMessage,
    Call,
    Change,
    Message,
    Opaque,
    Text,
)
from toolcards.model.request import Request, bad_request
from toolcards.model.session import Session
from toolcards.protocols.anthropic import NAME, blocks
from toolcards.protocols.anthropic.decoder import MessagesDecoder
from toolcards.protocols.anthropic.dump import MessageDumper, dump_block, loop_lacks_thinking
from toolcards.protocols.anthropic.repair import repair
from toolcards.protocols.anthropic.settings import dump_tool, translate
from toolcards.protocols.api import (
    HttpApi,
    Outgoing,
    body_bytes,
    is_unchanged,
    streams,
    undeclared_tools,
)
from toolcards.protocols.decoder import Decoder, DecoderOptions, Expected
from toolcards.protocols.upstream import Upstream

_MARKS = re.compile(rb'"type": ?"(?:message_start|content_block_start)"|"stop_reason"')
_JSON_OBJECT = "Reply with one JSON object and nothing else."
# These name something of the key's owner, so they go only with the caller's own key.
_ACCOUNT_HEADERS = ("anthropic-workspace-id", "anthropic-user-profile-id")


class MessagesApi(HttpApi):
    name = NAME
    valid_id = re.compile(r"[a-zA-Z0-9_-]+")
    longest_name = 128
    takes_call_blocks = True
    base_path = "/v1"
    session_in_header = keeps_cut_turns = has_other_routes = True
    asks_approval = False
    forwarded_headers = ("anthropic-version", "anthropic-beta")
    default_headers = (("anthropic-version", "2023-06-01"),)

    def load_block(self, block: Json) -> Opaque:
        return blocks.opaque(block)

    def dump_request(
        self, request: Request, history: History, upstream: Upstream, session: Session
    ) -> Outgoing:
        own, rules = request.protocol == NAME, upstream.rules_for(request.model)
        body = dict(request.body) if own else translate(request, upstream.max_tokens, rules)
        # The server has the history that these messages go on from.
        if own and body.get("thread") and member(body, "thread").get("type") != "create":
            history.changes.clear()
            context = ""
        else:
            context = _add_messages(body, request, history, upstream, "unsigned_thinking" in rules)
        if not own and (container := _waiting_container(history.steps)):
            body.setdefault("container", container)
        body.setdefault("max_tokens", upstream.max_tokens)
        body["model"] = request.model
        if streams(request, upstream):
            body["stream"] = True
        data = body_bytes(request, body)
        return Outgoing("messages", data, context=context, expected=Expected(forwarded=own))

    def dump_count(self, outgoing: Outgoing) -> Outgoing:
        body = without(loads(outgoing.body), "stream", "max_tokens")
        return Outgoing("messages/count_tokens", dumps(body))

    def decoder(self, options: DecoderOptions) -> Decoder:
        return MessagesDecoder(options)

    def recognises(self, reply: bytes) -> bool:
        return bool(_MARKS.search(reply))

    def key_headers(self, caller: Caller, held_key: str) -> dict[str, str]:
        key, sent = held_key or caller.key, caller.headers
        headers = {} if held_key else {n: sent[n] for n in _ACCOUNT_HEADERS if n in sent}
        # An OAuth token is a bearer token for Anthropic too. Any other key goes in x-api-key.
        if key.startswith("sk-ant-oat"):
            return {**headers, "authorization": f"Bearer {key}"}
        if key:
            headers["x-api-key"] = key
        # A compatible server such as vLLM reads only the bearer token that its own clients send.
        own_client = caller.protocol == NAME or "anthropic-version" in sent
        if own_client and "authorization" in sent and not (held_key or key.startswith("sk-ant-")):
            headers["authorization"] = sent["authorization"]
        return headers

    def dump_models_request(self) -> Outgoing:
        return Outgoing("models", method="GET", query="limit=1000")


def _add_messages(
    body: Json, request: Request, history: History, upstream: Upstream, unsigned: bool
) -> str:
    """Returns the hash of all that the model will have been given."""
    own, log = request.protocol == NAME, history.changes
    prompts = [step for step in history.steps if _is_system_prompt(step, own)]
    steps = [step for step in history.steps if not _is_system_prompt(step, own)]
    steps = repair(steps, log, unsigned=unsigned)
    if not own:
        asking = [Message("system", [Text(_JSON_OBJECT)])] if request.settings.json_object else []
        if parts := [part for step in repair(prompts + asking, log) for part in step.parts]:
            body["system"] = [dump_block(p, own=False) for p in parts if not isinstance(p, Call)]
    if undeclared := undeclared_tools(request, history, upstream):
        body["tools"] = [*objects(body.get("tools")), *map(dump_tool, undeclared)]
    dumper = MessageDumper({key: body.get(key) for key in ("system", "tools")}, log, own=own)
    if not (messages := dumper.dump(steps)):
        raise bad_request("The conversation has no message with any content.")
    thinks = member(body, "thinking").get("type") == "enabled"
    unchanged = is_unchanged(request, [*prompts, *steps], NAME)
    # An upstream that opened the loop without thinking does not miss it.
    issued = unchanged and all(step.own for step in steps if isinstance(step, Answer))
    if thinks and not (unsigned or issued) and loop_lacks_thinking(messages):
        note = "Turned thinking off, because the open tool loop has lost its thinking block."
        log.append(Change("thinking", note))
        del body["thinking"]
    if not unchanged:
        body["messages"] = messages
    return dumper.context()


def _waiting_container(steps: list[AnyMessage]) -> str:
    """Code that called the client's tools waits in its container, which the results must name."""
    if not (steps and isinstance(last := steps[-1], Answer)):
        return ""
    callers = (member(call.issued_fields(NAME), "caller") for call in last.calls)
    return string(last.handle, "container") if any("tool_id" in one for one in callers) else ""


def _is_system_prompt(step: AnyMessage, own: bool) -> bool:
    """Whether it belongs in `system`. A system message of Anthropic's own stays where it is."""
    return isinstance(step, Message) and step.role in SYSTEM_ROLES and (step.synthetic or not own)
