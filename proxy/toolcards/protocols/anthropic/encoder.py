"""A Messages stream out, written from scratch."""

import re

from toolcards.jsontext import Json, as_text, member, string
from toolcards.model.cards import Card
from toolcards.model.events import End, Failure
from toolcards.protocols import sse
from toolcards.protocols.anthropic.message import assemble
from toolcards.protocols.parts import Finish, Kind, PartsWriter

_STOP_OF_FINISH = {
    "stop": "end_turn",
    "length": "max_tokens",
    "content_filter": "refusal",
    "tool_calls": "tool_use",
}
_EVENT_NAME = re.compile(r"[\w.-]+", re.ASCII)
_DELTA = b"event: content_block_delta\n"


def named(event: Json) -> bytes:
    """The SDKs skip an event without its `event:` line."""
    name = string(event, "type")
    line = f"event: {name}\n".encode() if _EVENT_NAME.fullmatch(name) else b""
    return line + sse.encode(event)


def error_event(kind: str, code: str, message: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": message, "code": code}}


class MessagesWriter(PartsWriter):
    heartbeat = named({"type": "ping"})
    # The index of the latest block.
    index = -1

    def assemble(self, stream: bytes) -> Json:
        return assemble(stream)

    def write_start(self) -> bytes:
        message = {
            "id": f"msg_{self.token}",
            "type": "message",
            "role": "assistant",
            "model": self.setting.envelope["model"],
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage({}),
        }
        return named({"type": "message_start", "message": message})

    def write_opening(self, kind: Kind) -> bytes:
        if kind == "text":
            return self.start_block({"type": "text", "text": ""})
        return self.start_block({"type": "thinking", "thinking": "", "signature": ""})

    def write_delta(self, kind: Kind, text: str) -> bytes:
        if kind == "text":
            return self._delta({"type": "text_delta", "text": text})
        return self._delta({"type": "thinking_delta", "thinking": text})

    def write_closing(self, kind: Kind) -> bytes:
        return self._stop_block()

    def write_call(self, card: Card) -> bytes:
        block = {"type": "mcp_tool_use", "id": card.id, "server_name": "toolcards"}
        # The input goes here too, since outside its beta client the SDK ignores this block's delta.
        return self._call({**block, "input": card.input}, card)

    def write_changed_call(self, card: Card) -> bytes:
        return b""  # a block cannot change, and history is restored from the store

    def write_result(self, card: Card) -> bytes:
        block = {
            "type": "mcp_tool_result",
            "tool_use_id": card.id,
            "is_error": card.state != "success",
            "content": [{"type": "text", "text": card.outcome}] if card.outcome else [],
        }
        return self.close_part() + self.start_block(block) + self._stop_block()

    def write_client_call(self, call_id: str, card: Card) -> bytes:
        return self._call({"type": "tool_use", "id": call_id, "input": {}}, card)

    def write_finish(self, finish: Finish, end: End) -> bytes:
        return named(self.ending(finish, end)) + named({"type": "message_stop"})

    def write_failure(self, failure: Failure) -> bytes:
        return named(self.error(failure))

    def ending(self, finish: Finish, end: End) -> Json:
        stop = {"stop_reason": _STOP_OF_FINISH[finish], "stop_sequence": None}
        return {"type": "message_delta", "delta": stop, "usage": _usage(end.usage or {})}

    def error(self, failure: Failure) -> Json:
        return error_event("api_error", failure.code, failure.message)

    def start_block(self, block: Json) -> bytes:
        self.index += 1
        return named({"type": "content_block_start", "index": self.index, "content_block": block})

    def _delta(self, delta: Json) -> bytes:
        event = {"type": "content_block_delta", "index": self.index, "delta": delta}
        return _DELTA + sse.encode(event)

    def _stop_block(self) -> bytes:
        return named({"type": "content_block_stop", "index": self.index})

    def _call(self, block: Json, card: Card) -> bytes:
        start = self.start_block({**block, "name": card.name})
        spelled = {"type": "input_json_delta", "partial_json": as_text(card.input)}
        return start + self._delta(spelled) + self._stop_block()


def _usage(usage: Json) -> Json:
    """Anthropic's count of input leaves out what was read from the cache."""

    def count(holder: Json, key: str) -> int:
        value = holder.get(key)
        return value if isinstance(value, int) else 0

    cached = count(member(usage, "prompt_tokens_details"), "cached_tokens")
    return {
        "input_tokens": max(0, count(usage, "prompt_tokens") - cached),
        "cache_read_input_tokens": cached,
        "output_tokens": count(usage, "completion_tokens"),
    }
