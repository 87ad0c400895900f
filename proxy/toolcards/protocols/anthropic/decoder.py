"""Reading a reply from an Anthropic Messages backend.

Each event is passed on twice over: as a chat chunk where it has one, and as itself.
"""

from dataclasses import dataclass, field

from toolcards.jsontext import Json, as_input, as_text, member, objects, string, well_formed
from toolcards.markup.dialect import Grammar
from toolcards.model.cards import CLIENT, CallUpdate
from toolcards.model.events import Block, Flush, Passthrough, Report, Text, UpstreamEvent
from toolcards.protocols.anthropic import blocks
from toolcards.protocols.decoder import Reader, invalid, parse_frame, reported
from toolcards.protocols.openai_chat.chunks import chunk, index_of

# For each kind of delta that grows a field: the delta's key, and the block's.
_GROWS = {
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "input_json_delta": ("partial_json", "input"),
    "compaction_delta": ("content", "content"),
}


@dataclass
class _Open:
    start: Json
    call_number: int
    grown: dict[str, list[str]] = field(default_factory=dict)

    def whole(self) -> Json:
        block = dict(self.start)
        for key, pieces in self.grown.items():
            text = "".join(pieces)
            if key != "input":
                block[key] = string(block, key) + text
            elif text:
                block[key] = as_input(text)
        return block


class MessagesReader(Reader):
    def __init__(self, envelope: Json, grammar: Grammar) -> None:
        super().__init__(envelope, grammar)
        self._open: dict[int, _Open] = {}
        self._client_calls = 0
        self._counts: Json = {}
        self._server_calls: set[str] = set()

    def read(self, name: str, data: bytes, frame: bytes | None) -> list[UpstreamEvent]:
        event = parse_frame(data)
        if event is None:
            return self.close(invalid("a frame that is not a JSON object")) if data.strip() else []
        return self._read_event(event)

    def read_whole(self, reply: Json) -> list[UpstreamEvent]:
        if reply.get("type") != "message":
            error = reply.get("error")
            return self.close(reported(error) if error else invalid("JSON that is not a message"))
        opening: Json = {**reply, "content": [], "stop_reason": None}
        events: list[Json] = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(objects(reply.get("content"))):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events.append({"type": "content_block_stop", "index": index})
        stop = {key: reply.get(key) for key in ("stop_reason", "stop_sequence")}
        events.append({"type": "message_delta", "delta": stop, "usage": member(reply, "usage")})
        return [out for event in events for out in self._read_event(event)] + self.close()

    def _read_event(self, event: Json) -> list[UpstreamEvent]:
        match event.get("type"):
            case "content_block_delta":
                return self._grow(event)
            case "content_block_start":
                return self._start(event)
            case "content_block_stop":
                return self._stop(event)
            case "message_start":
                message = member(event, "message")
                self.envelope.update((k, message[k]) for k in ("id", "model") if message.get(k))
                self._count(member(message, "usage"))
                return [self._passed(event, {"role": "assistant", "content": ""})]
            case "message_delta":
                self._count(member(event, "usage"))
                stop = string(member(event, "delta"), "stop_reason")
                if not stop:
                    return [Passthrough(native=event)]
                self.reason = blocks.FINISH_OF_STOP.get(stop, "stop")
                finish = {**chunk(self.envelope, {}, finish=self.reason), "usage": self.usage}
                self.tail = [Passthrough(finish, native=event)]
                return [Flush()]
            case "message_stop":
                return self.close()
            case "error":
                return self.close(reported(event.get("error", event)))
            case "ping":
                return []
        return [Passthrough(native=event)]

    def _count(self, usage: Json) -> None:
        self._counts.update((key, value) for key, value in usage.items() if value is not None)
        self.usage = blocks.chat_usage(self._counts)

    def _passed(self, event: Json, delta: Json | None = None) -> Passthrough:
        return Passthrough(chunk(self.envelope, delta) if delta else None, native=event)

    def _start(self, event: Json) -> list[UpstreamEvent]:
        block = member(event, "content_block")
        self._open[index_of(event)] = _Open(block, self._client_calls)
        if block.get("type") == "text":
            emptied = {**event, "content_block": {**block, "text": ""}}
            return [self._passed(emptied), Text(self.whole_characters(string(block, "text")))]
        delta: Json | None = None
        if block.get("type") == "tool_use":
            function = {"name": block.get("name"), "arguments": ""}
            call = {"index": self._client_calls, "id": block.get("id"), "type": "function"}
            delta = {"tool_calls": [{**call, "function": function}]}
            self._client_calls += 1
        elif thinking := string(block, "thinking"):
            delta = {"reasoning_content": thinking}
        return [Flush(), self._passed(event, delta)]

    def _grow(self, event: Json) -> list[UpstreamEvent]:
        delta = member(event, "delta")
        kind = string(delta, "type")
        if kind == "text_delta":
            return [Text(self.whole_characters(string(delta, "text")))]
        block = self._open.get(index_of(event))
        if block is None or kind not in _GROWS:
            return [self._passed(event)]
        source, target = _GROWS[kind]
        piece = string(delta, source)
        block.grown.setdefault(target, []).append(piece)
        if piece and kind == "thinking_delta":
            return [self._passed(event, {"reasoning_content": piece})]
        if piece and block.start.get("type") == "tool_use":
            return [self._passed(event, _arguments(block, piece))]
        return [self._passed(event)]

    def _stop(self, event: Json) -> list[UpstreamEvent]:
        opened = self._open.pop(index_of(event), None)
        if opened is None or opened.start.get("type") == "text":
            return [self._passed(event)]
        block = opened.whole()
        if block.get("type") == "tool_use":
            streamed = any(opened.grown.get("input", ()))
            delta = None if streamed else _arguments(opened, as_text(member(block, "input")))
            return [self._passed(event, delta), Report(_call(block, CLIENT))]
        events: list[UpstreamEvent] = [self._passed(event), Block(block)]
        if block.get("type") in blocks.SERVER_CALLS:
            self._server_calls.add(string(block, "id"))
            events.append(Report(_call(block, blocks.SERVER)))
        elif blocks.is_server_result(block):
            events.append(Report(_result(block, self._server_calls)))
        return events


def _arguments(block: _Open, piece: str) -> Json:
    return {"tool_calls": [{"index": block.call_number, "function": {"arguments": piece}}]}


def _call(block: Json, dialect: str) -> CallUpdate:
    return CallUpdate(
        dialect=dialect,
        state="pending" if dialect == CLIENT else "running",
        tool_use_id=string(block, "id"),
        name=string(block, "name"),
        input=member(block, "input"),
    )


def _result(block: Json, seen: set[str]) -> CallUpdate:
    # The call may have been in the reply before. Then only the block's type names its tool.
    known = string(block, "tool_use_id") in seen
    return CallUpdate(
        name="" if known else string(block, "type").removesuffix("_tool_result"),
        dialect=blocks.SERVER,
        state="error" if blocks.server_result_failed(block) else "success",
        tool_use_id=string(block, "tool_use_id"),
        result=well_formed(blocks.result_text(block.get("content"))),
    )
