"""A Messages stream out, written from scratch."""

from toolcards.jsontext import Json, as_text, dumps
from toolcards.model.cards import Card
from toolcards.model.events import Citation, End, Failure, Usage
from toolcards.protocols import sse
from toolcards.protocols.anthropic.message import MessageBuilder
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.parts import Finish, Kind, PartsEncoder

_STOP_OF_FINISH = {
    "stop": "end_turn",
    "length": "max_tokens",
    "content_filter": "refusal",
    "tool_calls": "tool_use",
}
# After any other type, Claude Code sends the request again, and its tools would run twice.
_FINAL_ERROR = "invalid_request_error"
_DELTA = b"event: content_block_delta\n"
_TEXT_DELTA = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,'
    b'"delta":{"type":"text_delta","text":%b}}\n\n'
)


def error_event(kind: str, code: str, message: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": message, "code": code}}


class MessagesEncoder(PartsEncoder):
    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options)
        # The index of the latest block.
        self.index = -1
        self.has_cards = self._has_whole_block = False
        self._citations: list[Citation] = []
        self._blanks: list[str] = []
        self._message = None if options.stream else MessageBuilder()

    def emit(self, event: Json) -> bytes:
        if self._message:
            self._message.add(event)
            return b""
        self._has_whole_block |= event.get("type") == "content_block_stop"
        return sse.named(event)

    def document(self) -> Json:
        assert self._message
        return self._message.whole()

    def write_start(self) -> bytes:
        message: Json = {
            "id": f"msg_{self.token}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(None),
        }
        return self.emit({"type": "message_start", "message": message})

    def say(self, kind: Kind, text: str) -> bytes:
        """White space waits for words, since Anthropic refuses a blank block that comes back."""
        if kind == "text" and self.open_kind != "text":
            self._blanks.append(text)
            if not self.opens_block(text):
                return b""
            text, self._blanks = "".join(self._blanks), []
        return super().say(kind, text)

    def opens_block(self, text: str) -> bool:
        return bool(text.strip())

    def write_opening(self, kind: Kind) -> bytes:
        if kind == "text":
            return self.start_block({"type": "text", "text": ""})
        return self.start_block({"type": "thinking", "thinking": "", "signature": ""})

    def write_delta(self, kind: Kind, text: str) -> bytes:
        if kind == "text" and not self._message:
            return _TEXT_DELTA % (self.index, dumps(text))
        if kind == "text":
            return self._delta({"type": "text_delta", "text": text})
        return self._delta({"type": "thinking_delta", "thinking": text})

    def citation(self, event: Citation) -> bytes:
        """It goes at the end of the open text block, or of the next."""
        self._citations.append(event)
        return b""

    def end(self, end: End) -> bytes:
        """Citations that no text has followed get an empty block."""
        needs_block = self._citations and self.open_kind != "text"
        return (self.open_part("text") if needs_block else b"") + super().end(end)

    def write_closing(self, kind: Kind) -> bytes:
        cited: list[Citation] = []
        if kind == "text":
            cited, self._citations = self._citations, []
        return b"".join(self._delta(_cited(citation)) for citation in cited) + self._stop_block()

    def write_call(self, card: Card) -> bytes:
        # The input is whole here. Claude Code takes a delta on this block for a malformed reply.
        block = {"type": "mcp_tool_use", "id": card.id, "server_name": "toolcards"}
        self.has_cards = True
        return (
            self.start_block({**block, "name": card.name, "input": card.input}) + self._stop_block()
        )

    def heartbeat(self) -> bytes:
        return sse.named({"type": "ping"})

    def write_changed_call(self, card: Card) -> bytes:
        return b""  # a block cannot change, and history is restored from the store

    def write_result(self, card: Card) -> bytes:
        texts = filter(None, (card.report, *(f"Attached: {f.line}" for f in card.attachments)))
        block = {
            "type": "mcp_tool_result",
            "tool_use_id": card.id,
            "is_error": card.state != "success",
            "content": [{"type": "text", "text": text} for text in texts],
        }
        return self.close_part() + self.start_block(block) + self._stop_block()

    def write_client_call(self, call_id: str, card: Card) -> bytes:
        start = self.start_block(
            {"type": "tool_use", "id": call_id, "name": card.name, "input": {}}
        )
        spelled = {"type": "input_json_delta", "partial_json": as_text(card.input)}
        return start + self._delta(spelled) + self._stop_block()

    def write_finish(self, finish: Finish, end: End) -> bytes:
        return self.emit(self.ending(finish, end)) + self.emit({"type": "message_stop"})

    def write_failure(self, failure: Failure) -> bytes:
        error, before = self.error(failure), b""
        if error["error"]["type"] == _FINAL_ERROR and not self._has_whole_block:
            # After a stream without one, Claude Code sends the request again unstreamed.
            before = self.open_part("text") + self.close_part()
        return before + self.emit(error)

    def ending(self, finish: Finish, end: End) -> Json:
        stop = {"stop_reason": _STOP_OF_FINISH[finish], "stop_sequence": None}
        return {"type": "message_delta", "delta": stop, "usage": _usage(self.usage)}

    def error(self, failure: Failure) -> Json:
        return error_event(_FINAL_ERROR, failure.code, failure.message)

    def start_block(self, block: Json) -> bytes:
        self.index += 1
        return self.emit(
            {"type": "content_block_start", "index": self.index, "content_block": block}
        )

    def _delta(self, delta: Json) -> bytes:
        event = {"type": "content_block_delta", "index": self.index, "delta": delta}
        return self.emit(event) if self._message else _DELTA + sse.encode(event)

    def _stop_block(self) -> bytes:
        return self.emit({"type": "content_block_stop", "index": self.index})


def _cited(citation: Citation) -> Json:
    place = {"url": citation.url, "title": citation.title, "cited_text": "", "encrypted_index": ""}
    return {"type": "citations_delta", "citation": {"type": "web_search_result_location", **place}}


def _usage(usage: Usage | None) -> Json:
    """Anthropic's count of input leaves out what was read from the cache."""
    usage = usage or Usage()
    cached = usage.cached_tokens or 0
    return {
        "input_tokens": max(0, (usage.input_tokens or 0) - cached),
        "cache_read_input_tokens": cached,
        "output_tokens": usage.output_tokens or 0,
    }
