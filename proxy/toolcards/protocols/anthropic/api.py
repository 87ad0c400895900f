"""Messages as an upstream's API."""

import re

from toolcards.history.rebuild import History
from toolcards.jsontext import Json, dumps, loads, member, objects, without
from toolcards.model.caller import Caller
from toolcards.model.request import Request, bad_request
from toolcards.model.session import Session
from toolcards.model.turns import SYSTEM_ROLES, Call, Change, Message, Opaque, Turn
from toolcards.protocols.anthropic import NAME, blocks
from toolcards.protocols.anthropic.decoder import MessagesDecoder
from toolcards.protocols.anthropic.dump import MessageDumper, dump_block, loop_lacks_thinking
from toolcards.protocols.anthropic.repair import repair
from toolcards.protocols.anthropic.settings import dump_tool, translate
from toolcards.protocols.api import HttpApi, Outgoing, body_bytes, is_unchanged, undeclared_tools
from toolcards.protocols.decoder import Decoder, DecoderOptions
from toolcards.protocols.upstream import Upstream

_MARKS = re.compile(rb'"type": ?"(?:message_start|content_block_start)"|"stop_reason"')


class MessagesApi(HttpApi):
    name = NAME
    valid_id = re.compile(r"[a-zA-Z0-9_-]+")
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
        own, log = request.protocol == NAME, history.changes
        body = dict(request.body) if own else translate(request, upstream.max_tokens)
        prompts = [step for step in history.steps if _is_system_prompt(step, own)]
        steps = repair([s for s in history.steps if not _is_system_prompt(s, own)], log)
        if not own and (parts := [part for s in repair(prompts, log) for part in s.parts]):
            body["system"] = [dump_block(p, own=False) for p in parts if not isinstance(p, Call)]
        if undeclared := undeclared_tools(request, history, upstream):
            body["tools"] = [*objects(body.get("tools")), *map(dump_tool, undeclared)]
        dumper = MessageDumper({key: body.get(key) for key in ("system", "tools")}, log, own=own)
        if not (messages := dumper.dump(steps)):
            raise bad_request("The conversation has no message with any content.")
        if member(body, "thinking").get("type") == "enabled" and loop_lacks_thinking(messages):
            note = "Turned thinking off, because the open tool loop has lost its thinking block."
            log.append(Change("thinking", note))
            del body["thinking"]
        if not is_unchanged(request, [*prompts, *steps], NAME):
            body["messages"] = messages
        body.setdefault("max_tokens", upstream.max_tokens)
        body.update(model=request.model, stream=True)
        return Outgoing("messages", body_bytes(request, body), context=dumper.context())

    def dump_count(self, outgoing: Outgoing) -> Outgoing:
        body = without(loads(outgoing.body), "stream", "max_tokens")
        return Outgoing("messages/count_tokens", dumps(body))

    def decoder(self, options: DecoderOptions) -> Decoder:
        return MessagesDecoder(options)

    def recognises(self, reply: bytes) -> bool:
        return bool(_MARKS.search(reply))

    def key_headers(self, caller: Caller, held_key: str) -> dict[str, str]:
        key = held_key or caller.key
        # An OAuth token is a bearer token for Anthropic too. Any other key goes in x-api-key.
        if key.startswith("sk-ant-oat"):
            return {"authorization": f"Bearer {key}"}
        return {"x-api-key": key} if key else {}

    def dump_models_request(self) -> Outgoing:
        return Outgoing("models", method="GET", query="limit=1000")


def _is_system_prompt(step: Turn, own: bool) -> bool:
    """Whether it belongs in `system`. A system message of Anthropic's own stays where it is."""
    return isinstance(step, Message) and step.role in SYSTEM_ROLES and (step.synthetic or not own)
