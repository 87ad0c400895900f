"""A reply from a chat completions backend."""

from collections import defaultdict

import msgspec
from msgspec import Struct

from toolcards.jsontext import (
    Json,
    as_input,
    index_of,
    integer,
    load_object,
    member,
    objects,
    string,
    without,
)
from toolcards.model.events import (
    CallUpdate,
    Event,
    Failure,
    Original,
    ReasoningDelta,
    RefusalDelta,
    Start,
    TextDelta,
    TextEnd,
    Usage,
)
from toolcards.protocols import sse
from toolcards.protocols.decoder import Decoder, DecoderOptions, invalid, parse_frame, reported
from toolcards.protocols.openai_chat import NAME
from toolcards.protocols.openai_chat.chunks import ENVELOPE_KEYS, NativeCalls, chunk, without_text

_LONGEST_TAIL = 256
_MOST_CHOICES = 128


class _Delta(Struct, gc=False, forbid_unknown_fields=True):
    content: str
    role: str | None = None
    refusal: None = None
    tool_calls: None = None
    reasoning: None = None
    reasoning_content: None = None


class _Choice(Struct, gc=False):
    delta: _Delta
    index: int = 0
    finish_reason: None = None


class _TextChunk(Struct, gc=False):
    """A chunk with text and nothing else that the proxy needs to see."""

    choices: tuple[_Choice]
    usage: None = None
    error: None = None


_decode_text_chunk = msgspec.json.Decoder(_TextChunk).decode


class ChatDecoder(Decoder):
    def __init__(self, options: DecoderOptions) -> None:
        super().__init__(options)
        self._envelope: Json | None = None
        self._open_choices: set[int] = set()
        self._finished_choices: set[int] = set()
        self._calls: defaultdict[int, NativeCalls] = defaultdict(NativeCalls)

    def read_frame(self, name: str, data: bytes, frame: bytes | None) -> list[Event]:
        if self._open_choices and not name and not self._halves:
            try:
                choice = _decode_text_chunk(data).choices[0]
            except (ValueError, RecursionError):
                pass
            else:
                if frame and choice.delta.content and choice.index in self._open_choices:
                    return [TextDelta(choice.delta.content, choice.index, frame)]
        return self._read_any(name, data, frame)

    def read_document(self, reply: Json) -> list[Event]:
        if reply.get("error") or not objects(reply.get("choices")):
            return super().read_document(reply)
        choices = []
        for choice in objects(reply["choices"]):
            delta = dict(member(choice, "message"))
            if calls := objects(delta.get("tool_calls")):
                delta["tool_calls"] = [{**call, "index": n} for n, call in enumerate(calls)]
            choices.append({**without(choice, "message"), "delta": delta})
        whole = {**reply, "object": "chat.completion.chunk", "choices": choices}
        events = self._read_chunk(whole, None)
        return events if self.ended else events + self.close()

    @property
    def complete(self) -> bool:
        return (
            len(self._finished_choices) >= self.options.expected.choices and not self._open_choices
        )

    def close(self, failure: Failure | None = None) -> list[Event]:
        *last, end = super().close(failure)
        for choice, calls in self._calls.items():
            last += (_client_call(call, choice) for call in calls.whole())
        self._calls.clear()
        return [*last, end]

    def _read_any(self, name: str, data: bytes, frame: bytes | None) -> list[Event]:
        if data.strip() == sse.DONE_DATA:
            return self.close()
        value = load_object(data)
        if value is None:
            value, frame = parse_frame(data), None
        if name == "error" or (value and value.get("error") and name in ("", "message")):
            value = value or {}
            error = value.get("error", value) if value else data.decode(errors="replace")
            said = self._read_chunk(without(value, "error"), None) if _has_text(value) else []
            return said if self.ended else said + self.close(reported(error))
        if name not in ("", "message") and not (value and "choices" in value):
            found = (read(name, value or {}) for read in self.options.grammar.events)
            return [update for update in found if update]
        if value is None:
            return self.close(invalid("a frame that is not a JSON object")) if data.strip() else []
        return self._read_chunk(value, frame)

    def _read_chunk(self, whole: Json, frame: bytes | None) -> list[Event]:
        choices = objects(whole.get("choices"))
        events: list[Event] = [_usage(whole["usage"])] if type(whole.get("usage")) is dict else []
        if not choices:
            return events + self._pass(Original(whole, frame), last=self.reason is not None)
        if not all(0 <= index_of(choice) < _MOST_CHOICES for choice in choices):
            return self.close(invalid("a choice whose index is out of range"))
        if self._envelope is None:
            self._envelope = {key: whole[key] for key in ENVELOPE_KEYS if whole.get(key)}
            events.append(Start(string(whole, "id"), string(whole, "model"), self._envelope))
        if len(choices) == 1:
            return events + self._read_choice(whole, choices[0], frame)
        for choice in choices:
            shared = whole if choice is choices[-1] else without(whole, "usage")
            events += self._read_choice({**shared, "choices": [choice]}, choice, None)
        return events

    def _read_choice(self, whole: Json, choice: Json, frame: bytes | None) -> list[Event]:
        index, delta = index_of(choice), member(choice, "delta")
        content, calls = string(delta, "content"), objects(delta.get("tool_calls"))
        finish = string(choice, "finish_reason")
        if finish:
            self.reason = finish
            self._open_choices.discard(index)
            self._finished_choices.add(index)
        elif content or calls or self.reason is None:
            self._open_choices.add(index)
        events = _beside_text(delta, index)
        if calls:  # an earlier call may be waiting in a finish chunk
            events, self.tail = [*self.tail, *events], []
        if content:
            text = self.whole_characters(content, index)
            if not (finish or calls):
                if frame and text == content:
                    return [*events, TextDelta(text, index, frame)]
                rest = without_text(whole)
                return [*events, *([Original(rest)] if rest else []), TextDelta(text, index)]
            # The role and reasoning come before the text, and the calls and the finish after it.
            if before := without(delta, "content", "tool_calls"):
                events.append(Original(chunk(self._envelope or {}, before, index)))
            events.append(TextDelta(text, index))
            after = {**choice, "delta": {"tool_calls": calls} if calls else {}}
            whole, frame = {**whole, "choices": [after]}, None
        if finish or calls:
            events.append(TextEnd(index))
        last = bool(finish or (self.reason and not self._open_choices and whole.get("usage")))
        events += self._pass(Original(whole, frame), last=last)
        return events + [self._calls[index].add(call, index) for call in calls]

    def _pass(self, event: Original, *, last: bool) -> list[Event]:
        if not last:
            return [event]
        self.tail.append(event)
        return [self.tail.pop(0)] if len(self.tail) > _LONGEST_TAIL else []


def _beside_text(delta: Json, choice: int) -> list[Event]:
    events: list[Event] = []
    if reasoning := string(delta, "reasoning_content") or string(delta, "reasoning"):
        events.append(ReasoningDelta(reasoning, choice))
    if refusal := string(delta, "refusal"):
        events.append(RefusalDelta(refusal, choice))
    return events


def _usage(counts: Json) -> Usage:
    return Usage(
        input_tokens=integer(counts, "prompt_tokens"),
        output_tokens=integer(counts, "completion_tokens"),
        total_tokens=integer(counts, "total_tokens"),
        cached_tokens=integer(member(counts, "prompt_tokens_details"), "cached_tokens"),
        original=counts,
    )


def _has_text(whole: Json) -> bool:
    return any(member(choice, "delta").get("content") for choice in objects(whole.get("choices")))


def _client_call(call: Json, choice: int) -> CallUpdate:
    return CallUpdate(
        dialect=NAME,
        runner="client",
        state="pending",
        tool_use_id=call["id"],
        name=call["function"]["name"],
        input=as_input(call["function"]["arguments"]),
        extra=without(call, "id", "type", "function"),
        choice=choice,
    )
