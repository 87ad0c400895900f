"""Reading a reply from a chat completions backend."""

from collections import defaultdict

import msgspec
from msgspec import Struct

from toolcards.jsontext import Json, as_input, load_object, member, objects, string, without
from toolcards.markup.dialect import Grammar
from toolcards.model.cards import CLIENT, CallUpdate
from toolcards.model.events import Failure, Flush, Passthrough, Report, Text, UpstreamEvent
from toolcards.protocols.decoder import Reader, invalid, parse_frame, reported
from toolcards.protocols.openai_chat.chunks import (
    ENVELOPE_KEYS,
    NativeCalls,
    chunk,
    index_of,
    without_text,
)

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


class ChatReader(Reader):
    def __init__(self, envelope: Json, grammar: Grammar) -> None:
        super().__init__(envelope, grammar)
        self._greeted = False
        self._open_choices: set[int] = set()
        self._finished_choices: set[int] = set()
        self._calls: defaultdict[int, NativeCalls] = defaultdict(NativeCalls)

    def read(self, name: str, data: bytes, frame: bytes | None) -> list[UpstreamEvent]:
        if self._greeted and not name and not self._halves:
            try:
                choice = _decode_text_chunk(data).choices[0]
            except (ValueError, RecursionError):
                pass
            else:
                if frame and choice.delta.content and choice.index in self._open_choices:
                    return [Text(choice.delta.content, choice.index, frame)]
        return self._read_any(name, data, frame)

    def read_whole(self, reply: Json) -> list[UpstreamEvent]:
        if reply.get("error"):
            return self.close(reported(reply["error"]))
        if not objects(reply.get("choices")):
            return self.close(invalid("JSON that is not a chat completion"))
        choices = []
        for choice in objects(reply["choices"]):
            delta = dict(member(choice, "message"))
            if calls := objects(delta.get("tool_calls")):
                delta["tool_calls"] = [{**call, "index": n} for n, call in enumerate(calls)]
            choices.append({**without(choice, "message"), "delta": delta})
        whole = {**reply, "object": "chat.completion.chunk", "choices": choices}
        return [*self._read_chunk(whole, None), *self.close()]

    @property
    def complete(self) -> bool:
        return len(self._finished_choices) >= self.choices_asked and not self._open_choices

    def close(self, failure: Failure | None = None) -> list[UpstreamEvent]:
        *last, end = super().close(failure)
        for choice, calls in self._calls.items():
            last += (Report(_client_call(call), choice) for call in calls.whole())
        self._calls.clear()
        return [*last, end]

    def _read_any(self, name: str, data: bytes, frame: bytes | None) -> list[UpstreamEvent]:
        if data.strip() == b"[DONE]":
            return self.close()
        value = load_object(data)
        if value is None:
            value, frame = parse_frame(data), None
        if name == "error" or (value and value.get("error") and name in ("", "message")):
            value = value or {}
            error = value.get("error", value) if value else data.decode(errors="replace")
            said = self._read_chunk(without(value, "error"), None) if _has_text(value) else []
            return said + self.close(reported(error))
        if name not in ("", "message") and not (value and "choices" in value):
            found = (read(name, value or {}) for read in self.grammar.events)
            return [Report(update) for update in found if update]
        if value is None:
            return self.close(invalid("a frame that is not a JSON object")) if data.strip() else []
        return self._read_chunk(value, frame)

    def _read_chunk(self, whole: Json, frame: bytes | None) -> list[UpstreamEvent]:
        choices = objects(whole.get("choices"))
        if isinstance(whole.get("usage"), dict):
            self.usage = whole["usage"]
        if not choices:
            return self._pass(Passthrough(whole, frame), last=self.reason is not None)
        if not all(0 <= index_of(choice) < _MOST_CHOICES for choice in choices):
            return self.close(invalid("a choice whose index is out of range"))
        if not self._greeted:
            self._greeted = True
            self.envelope.update((key, whole[key]) for key in ENVELOPE_KEYS if whole.get(key))
        if len(choices) == 1:
            return self._read_choice(whole, choices[0], frame)
        events: list[UpstreamEvent] = []
        for choice in choices:
            shared = whole if choice is choices[-1] else without(whole, "usage")
            events += self._read_choice({**shared, "choices": [choice]}, choice, None)
        return events

    def _read_choice(self, whole: Json, choice: Json, frame: bytes | None) -> list[UpstreamEvent]:
        index, delta = index_of(choice), member(choice, "delta")
        content, calls = string(delta, "content"), objects(delta.get("tool_calls"))
        finish = string(choice, "finish_reason")
        if finish:
            self.reason = finish
            self._open_choices.discard(index)
            self._finished_choices.add(index)
        elif content or calls or self.reason is None:
            self._open_choices.add(index)
        for call in calls:
            self._calls[index].add(call)
        events: list[UpstreamEvent] = []
        if calls:  # an earlier call may be waiting in a finish chunk
            events, self.tail = list(self.tail), []
        rest: Json | None = whole
        if content:
            text, rest = self.whole_characters(content, index), without_text(whole)
            if not (finish or calls):
                return [Text(text, index, frame if text == content else None, rest)]
            # The role and reasoning come before the text, and the calls and the finish after it.
            if before := without(delta, "content", "tool_calls"):
                events.append(Passthrough(chunk(self.envelope, before, index)))
            events.append(Text(text, index))
            after = {**choice, "delta": {"tool_calls": calls} if calls else {}}
            rest, frame = {**whole, "choices": [after]}, None
        if finish or calls:
            events.append(Flush(index))
        last = bool(finish or (self.reason and not self._open_choices and whole.get("usage")))
        return events + self._pass(Passthrough(rest, frame), last=last)

    def _pass(self, event: Passthrough, *, last: bool) -> list[UpstreamEvent]:
        if not last:
            return [event]
        self.tail.append(event)
        return [self.tail.pop(0)] if len(self.tail) > _LONGEST_TAIL else []


def _has_text(whole: Json) -> bool:
    return any(member(choice, "delta").get("content") for choice in objects(whole.get("choices")))


def _client_call(call: Json) -> CallUpdate:
    return CallUpdate(
        dialect=CLIENT,
        state="pending",
        tool_use_id=call["id"],
        name=call["function"]["name"],
        input=as_input(call["function"]["arguments"]),
        extra=without(call, "id", "type", "function"),
    )
