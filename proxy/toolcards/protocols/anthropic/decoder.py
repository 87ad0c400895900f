"""A reply from an Anthropic Messages backend."""

from typing import Literal

import msgspec
from msgspec import Struct

from toolcards.jsontext import (
    Json,
    as_text,
    index_of,
    integer,
    member,
    objects,
    present,
    string,
    well_formed,
)
from toolcards.model.cards import ResultFile, Runner
from toolcards.model.events import (
    CallDelta,
    CallUpdate,
    Citation,
    Event,
    Failure,
    Original,
    ProviderData,
    ReasoningDelta,
    RefusalDelta,
    SessionUpdate,
    Start,
    TextDelta,
    TextEnd,
    Usage,
)
from toolcards.model.messages import issued_by
from toolcards.protocols import sse
from toolcards.protocols.anthropic import NAME, blocks
from toolcards.protocols.arguments import is_cut
from toolcards.protocols.attachments import data_url
from toolcards.protocols.decoder import CUT, Decoder, DecoderOptions, invalid, parse_frame, reported

_REASON_OF_STOP = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "pause_turn": "length",
    "compaction": "length",
    "server_timeout": "length",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
# The model's calls were rejected, and must not be run.
_FAILED_STOPS = ("schema_enforcement_failed", "error")
# The fields of a message that a stream gives at its end.
_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")
# The fields of a call that must come back with it, and that other protocols have no place for.
_CALL_FIELDS = ("caller", "toolset_name")


class _Text(Struct, gc=False):
    type: Literal["text_delta"]
    text: str


class _TextEvent(Struct, gc=False):
    type: Literal["content_block_delta"]
    delta: _Text


_decode_text = msgspec.json.Decoder(_TextEvent).decode


class MessagesDecoder(Decoder):
    def __init__(self, options: DecoderOptions) -> None:
        super().__init__(options)
        # By index, the open blocks other than text.
        self._open: dict[int, blocks.BlockBuilder] = {}
        # The calls for the client wait for the ending, which alone shows that they may be run.
        self._client_calls: list[CallDelta] = []
        self._message_id: str | None = None
        self._counts: Json = {}
        self._stop_reason = ""
        self._has_incomplete_block = self._has_cut_call = False
        # The length and the citations of the open text block.
        self._chars = 0
        self._citations: list[Json] = []
        self._server_calls: set[str] = set()
        self._container = ""

    def read_frame(self, name: str, data: bytes, frame: bytes | None) -> list[Event]:
        if name == "content_block_delta" and b'"text_delta"' in data:
            try:
                return self._text(_decode_text(data).delta.text)
            except (ValueError, RecursionError):
                pass
        event = parse_frame(data)
        if name == "error" or (event and event.get("error") and "type" not in event):
            error = (event.get("error") or event) if event else data.decode(errors="replace")
            return self.close(reported(error or "Error"))
        if data.strip() == sse.DONE_DATA:  # from a gateway
            return self.close(None if self.complete else CUT)
        if event is None:
            return self.unreadable(data)
        return self._read_event(event)

    def read_document(self, reply: Json) -> list[Event]:
        if reply.get("type") != "message":
            return super().read_document(reply)
        return self._read_message(reply) + self.close()

    def close(self, failure: Failure | None = None) -> list[Event]:
        has_open_call = any(block.type == "tool_use" for block in self._open.values())
        cut_short = has_open_call or self._has_cut_call or self._has_incomplete_block
        if has_open_call and not self.complete:
            failure = failure or CUT
        elif cut_short and self.reason != "content_filter":
            self.reason = "length"
        if self._stop_reason in _FAILED_STOPS and not self.options.expected.forwarded:
            words = f"The upstream ended the reply with the reason {self._stop_reason!r}."
            failure = failure or reported(words)
        may_run = not failure and self.reason not in ("length", "content_filter")
        kept = [SessionUpdate({"container": self._container})] if self._container else []
        return [*(self._client_calls if may_run else ()), *kept, *super().close(failure)]

    def _read_message(self, message: Json) -> list[Event]:
        """A message that holds its blocks already, as the events that would have made it."""
        opening: Json = {**message, "content": [], "stop_reason": None}
        events: list[Json] = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(objects(message.get("content"))):
            # Some clients read a call's input from its deltas alone.
            is_call = block.get("type") == "tool_use" and member(block, "input")
            start = {**block, "input": {}} if is_call else block
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            if is_call:
                delta = {"type": "input_json_delta", "partial_json": as_text(block["input"])}
                events.append({"type": "content_block_delta", "index": index, "delta": delta})
            events.append({"type": "content_block_stop", "index": index})
        if message.get("stop_reason"):
            stop = {"stop_sequence": None, **{k: message[k] for k in _ENDING if k in message}}
            events.append({"type": "message_delta", "delta": stop, "usage": message.get("usage")})
        return [out for event in events for out in self._read_event(event)]

    def _read_event(self, event: Json) -> list[Event]:
        match event.get("type"):
            case "content_block_delta":
                return self._delta(event)
            case "content_block_start":
                return self._start(event)
            case "content_block_stop":
                return self._stop(event)
            case "message_start":
                message = member(event, "message")
                if self._message_id not in (None, string(message, "id")):
                    return self.close(invalid("a second message before the end of the first"))
                self._message_id = string(message, "id")
                self._note_container(message)
                if message.get("content") or message.get("stop_reason"):
                    return self._read_message(message)
                start = Start(string(message, "id"), string(message, "model"))
                return [Original(event), start, self._usage(message)]
            case "message_delta":
                self._note_container(member(event, "delta"))
                stop = string(member(event, "delta"), "stop_reason")
                if not stop:
                    return [Original(event), self._usage(event)]
                self._stop_reason, self.tail = stop, [Original(event)]
                self.reason = stop if stop in _FAILED_STOPS else _REASON_OF_STOP.get(stop, "stop")
                why = string(member(member(event, "delta"), "stop_details"), "explanation")
                refusal = [RefusalDelta(why)] if why and stop == "refusal" else []
                return [TextEnd(), *refusal, self._usage(event)]
            case "message_stop":
                return self.close()
            case "error":
                return self.close(reported(event.get("error", event)))
            case "ping":
                return []
        return [Original(event)]

    def _note_container(self, holder: Json) -> None:
        self._container = string(member(holder, "container"), "id") or self._container

    def _usage(self, holder: Json) -> Usage:
        """Anthropic's count of input leaves out what went into the cache or came from it."""
        self._counts.update(present(**member(holder, "usage")))
        fresh, written, cached, output = (
            integer(self._counts, f"{kind}_tokens") or 0
            for kind in ("input", "cache_creation_input", "cache_read_input", "output")
        )
        prompt = fresh + written + cached
        return Usage(
            input_tokens=prompt,
            output_tokens=output,
            total_tokens=prompt + output,
            cached_tokens=cached,
            complete=self.complete,  # the counts of `message_start` lack the output
        )

    def _start(self, event: Json) -> list[Event]:
        block, index = member(event, "content_block"), index_of(event)
        self._has_incomplete_block = False  # a fallback model has taken over
        if block.get("type") == "text":
            self._chars = len(string(block, "text"))
            self._citations = objects(block.get("citations"))
            emptied = {**event, "content_block": {**block, "text": ""}}
            return [Original(emptied), TextDelta(self.whole_characters(string(block, "text")))]
        self._open[index] = blocks.BlockBuilder(block)
        events: list[Event] = [TextEnd(), Original(event)]
        if thinking := string(block, "thinking"):
            events.append(ReasoningDelta(thinking))
        return events

    def _text(self, text: str) -> list[Event]:
        text = self.whole_characters(text)
        self._chars += len(text)
        return [TextDelta(text)]

    def _delta(self, event: Json) -> list[Event]:
        delta, index = member(event, "delta"), index_of(event)
        if delta.get("type") == "text_delta":
            return self._text(string(delta, "text"))
        self._citations += objects([delta.get("citation")])
        events: list[Event] = [Original(event)]
        if block := self._open.get(index):
            block.add(delta)
            if thinking := string(delta, "thinking"):
                events.append(ReasoningDelta(thinking))
        return events

    def _stop(self, event: Json) -> list[Event]:
        events: list[Event] = [Original(event)]
        builder = self._open.pop(index_of(event), None)
        if event.get("incomplete") is True:  # the block is no part of the message
            self._has_incomplete_block, self._citations = True, []
            return [TextEnd(), *events]
        if builder is None:
            cited, self._citations = [one for one in self._citations if string(one, "url")], []
            return events + [Citation(c["url"], string(c, "title"), 0, self._chars) for c in cited]
        block = builder.whole()
        if builder.type == "tool_use":
            self._has_cut_call |= is_cut(builder.arguments)
            call_id, name = string(block, "id"), string(block, "name")
            position = len(self._client_calls)
            self._client_calls.append(
                CallDelta(index=position, id=call_id, name=name, arguments=builder.arguments)
            )
            return [*events, _call(block, "client")]
        events.append(ProviderData(NAME, block))
        if builder.type in blocks.SERVER_CALLS:
            self._server_calls.add(string(block, "id"))
            events.append(_call(block, "backend"))
        elif blocks.is_server_result(block):
            events.append(_result(block, self._server_calls))
        return events


def _call(block: Json, runner: Runner) -> CallUpdate:
    fields = present(**{key: block.get(key) for key in _CALL_FIELDS if runner == "client"})
    return CallUpdate(
        dialect=NAME,
        runner=runner,
        state="pending" if runner == "client" else "running",
        tool_use_id=string(block, "id"),
        name=string(block, "name"),
        input=member(block, "input"),
        extra=issued_by(NAME, fields),
    )


def _result(block: Json, seen: set[str]) -> CallUpdate:
    # The call may have been in the reply before. Then only the block's type names its tool.
    known = string(block, "tool_use_id") in seen
    parts = objects(block.get("content"))
    images = [part for part in parts if part.get("type") == "image"]
    others = [part for part in parts if part.get("type") != "image"]
    return CallUpdate(
        name="" if known else string(block, "type").removesuffix("_tool_result"),
        dialect=NAME,
        state="error" if blocks.server_result_failed(block) else "success",
        tool_use_id=string(block, "tool_use_id"),
        result=well_formed(blocks.result_text(others if images else block.get("content"))),
        attachments=tuple(map(_result_file, images)),
    )


def _result_file(image: Json) -> ResultFile:
    source = member(image, "source")
    media_type = string(source, "media_type") or "image/*"
    url = string(source, "url") or data_url(media_type, string(source, "data"))
    return ResultFile("image", media_type, url)
