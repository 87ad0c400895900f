"""A reply from a chat completions backend."""

from collections import defaultdict
from typing import Any, Literal

import msgspec
from msgspec import Struct

from toolcards.jsontext import (
    Json,
    as_input,
    index_of,
    load_object,
    member,
    objects,
    present,
    string,
    without,
)
from toolcards.model.cards import Runner
from toolcards.model.events import (
    CallUpdate,
    Event,
    Failure,
    Original,
    ProviderData,
    ReasoningDelta,
    RefusalDelta,
    Start,
    TextDelta,
    TextEnd,
    Usage,
)
from toolcards.protocols import sse
from toolcards.protocols.arguments import is_cut
from toolcards.protocols.decoder import CUT, Decoder, DecoderOptions, invalid, parse_frame, reported
from toolcards.protocols.openai_chat import NAME, deltas
from toolcards.protocols.openai_chat.calls import NativeCall, NativeCalls
from toolcards.protocols.openai_chat.chunks import ENVELOPE_KEYS, chunk, without_text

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
    error: None = None


class _TextChunk(Struct, gc=False):
    """A chunk with text and nothing else that the proxy needs to see."""

    choices: tuple[_Choice]
    usage: None = None
    citations: None = None
    error: None = None


_decode_text_chunk = msgspec.json.Decoder(_TextChunk).decode


class ChatDecoder(Decoder):
    def __init__(self, options: DecoderOptions) -> None:
        super().__init__(options)
        self._envelope: Json | None = None
        self._document: Json | None = None
        self._open_choices: set[int] = set()
        self._finished_choices: set[int] = set()
        self._calls: defaultdict[int, NativeCalls] = defaultdict(NativeCalls)
        self._cited: set[tuple[int, str]] = set()
        # The first choice's reasoning, by the field that it came in.
        self._reasoning: defaultdict[str, list[Any]] = defaultdict(list)
        self._signatures: Json = {}
        self._usage: Usage | None = None

    def read_frame(self, name: str, data: bytes, frame: bytes | None) -> list[Event]:
        if self._open_choices and not (name or self._halves or self._calls):
            try:
                choice = _decode_text_chunk(data).choices[0]
            except (ValueError, RecursionError):
                pass
            else:
                if frame and choice.delta.content and choice.index in self._open_choices:
                    return [TextDelta(choice.delta.content, choice.index, frame)]
        return self._read_any(name, data, frame)

    def read_document(self, reply: Json) -> list[Event]:
        if not objects(reply.get("choices")):
            return super().read_document({**reply, **present(error=_error_of(reply, []) or None)})
        self._document = reply
        events = self._read_value(_as_chunk(reply), None)
        return events if self.ended else events + self.close()

    @property
    def complete(self) -> bool:
        expected = self.options.expected.choices
        return len(self._finished_choices) >= expected and not self._open_choices

    def close(self, failure: Failure | None = None) -> list[Event]:
        events: list[Event] = []
        for choice in list(self._calls):
            events += self._backend_calls(choice, ended=self.reason == "stop" and not failure)
        calls = [(c, choice) for choice, native in self._calls.items() for c in native.calls]
        if (calls or self.options.expected.all_reasoning) and (fields := self._reasoning_fields()):
            events.append(ProviderData(NAME, fields))
        events += (_update(call, choice, "client", "pending") for call, choice in calls)
        texts = [call.arguments.strip() for call, _ in calls if not call.is_custom]
        if not self.reason and any(text and load_object(text) is None for text in texts):
            failure = failure or CUT
        elif self.reason not in (None, "content_filter") and any(map(is_cut, texts)):
            self.reason = "length"
        if failure and self._usage:  # some servers count as they go
            events.append(msgspec.structs.replace(self._usage, complete=self.complete))
        self._calls.clear()
        *lone, end = super().close(failure)
        return [*lone, *events, end]

    def _read_any(self, name: str, data: bytes, frame: bytes | None) -> list[Event]:
        if data.strip() == sse.DONE_DATA:
            return self.close()
        value = load_object(data)
        if value is None:
            value, frame = parse_frame(data), None
        if name == "error":
            error = (value.get("error") or value) if value else data.decode(errors="replace")
            return self._read_value({**(value or {}), "error": error or "Error"}, None)
        if name not in ("", "message") and not (value and "choices" in value):
            found = (read(name, value or {}) for read in self.options.grammar.events)
            return [update for update in found if update]
        if value is None:
            return self.unreadable(data)
        choices = objects(value.get("choices"))
        if self._envelope is None and any("message" in c and "delta" not in c for c in choices):
            value, frame = _as_chunk(value), None  # the whole completion, as a stream of one frame
        return self._read_value(value, frame)

    def _read_value(self, whole: Json, frame: bytes | None) -> list[Event]:
        choices = objects(whole.get("choices"))
        if not all(0 <= index_of(choice) < _MOST_CHOICES for choice in choices):
            return self.close(invalid("a choice whose index is out of range"))
        if not (error := _error_of(whole, choices)):
            return self._read_chunk(whole, choices, frame)
        said = [
            {**without(choice, "error"), "finish_reason": None}
            for choice in choices
            if member(choice, "delta").get("content")
        ]
        events = self._read_chunk({**without(whole, "error"), "choices": said}, said, None)
        kept = events if said else [event for event in events if isinstance(event, Usage)]
        return kept + self.close(reported(error))

    def _read_chunk(self, whole: Json, choices: list[Json], frame: bytes | None) -> list[Event]:
        events: list[Event] = []
        if usage := deltas.usage_of(whole, self._usage):
            self._usage = usage
            events.append(usage)
        if not choices:
            events += self._citations(whole, {}, 0)
            return events + self._pass(Original(whole, frame), last=self.reason is not None)
        if self._envelope is None:
            self._envelope = {key: whole[key] for key in ENVELOPE_KEYS if whole.get(key)}
            names = string(whole, "id"), string(whole, "model")
            events.append(Start(*names, self._envelope, self._document))
        if len(choices) == 1:
            return events + self._read_choice(whole, choices[0], frame)
        for choice in choices:
            shared = whole if choice is choices[-1] else without(whole, "usage")
            events += self._read_choice({**shared, "choices": [choice]}, choice, None)
        return events

    def _read_choice(self, whole: Json, choice: Json, frame: bytes | None) -> list[Event]:
        index, delta = index_of(choice), member(choice, "delta")
        events, cited = self._beside_text(delta, index), self._citations(whole, delta, index)
        if texts := [part for part in objects(delta.get("content")) if part.get("type") == "text"]:
            # Text that comes as parts goes on as a string, after any other parts.
            if others := [part for part in delta["content"] if part not in texts]:
                events.append(Original(chunk(self._envelope or {}, {"content": others}, index)))
            delta = {**delta, "content": "".join(string(part, "text") for part in texts)}
            choice, frame = {**choice, "delta": delta}, None
            whole = {**whole, "choices": [choice]}
        return events + self._read_delta(whole, choice, frame) + cited

    def _read_delta(self, whole: Json, choice: Json, frame: bytes | None) -> list[Event]:
        index, delta = index_of(choice), member(choice, "delta")
        content, calls = string(delta, "content"), objects(delta.get("tool_calls"))
        finish = deltas.finish_reason(choice)
        if finish:
            self.reason = finish
            self._open_choices.discard(index)
            self._finished_choices.add(index)
        elif content or calls or self.reason is None:
            self._open_choices.add(index)
        events: list[Event] = []
        if calls:  # an earlier call may be waiting in a finish chunk
            events, self.tail = list(self.tail), []
        if content:
            events += self._backend_calls(index, ended=True) if content.strip() else ()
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

    def _beside_text(self, delta: Json, choice: int) -> list[Event]:
        events: list[Event] = []
        if reasoning := deltas.reasoning_of(delta):
            events.append(ReasoningDelta(reasoning, choice))
        if refusal := string(delta, "refusal"):
            events.append(RefusalDelta(refusal, choice))
        if not choice:
            for name in deltas.REASONING_FIELDS:
                self._reasoning[name] += filter(None, [string(delta, name)])
            for name in deltas.REASONING_LISTS:
                deltas.add_details(self._reasoning[name], delta.get(name))
            self._signatures.update((n, delta[n]) for n in deltas.SIGNATURES if delta.get(n))
        return events

    def _reasoning_fields(self) -> Json:
        """Thinking models refuse a call of theirs that comes back without these."""
        return self._signatures | {
            name: pieces if name in deltas.REASONING_LISTS else "".join(pieces)
            for name, pieces in self._reasoning.items()
            if pieces
        }

    def _citations(self, whole: Json, delta: Json, choice: int) -> list[Event]:
        """Some backends repeat them all in every chunk."""
        events: list[Event] = []
        for citation in deltas.citations_of(whole, delta, choice):
            if (choice, citation.url) not in self._cited:
                self._cited.add((choice, citation.url))
                events.append(citation)
        return events

    def _backend_calls(self, choice: int, *, ended: bool) -> list[Event]:
        """Calls that the client cannot run. If the reply went on after them, the backend has."""
        expected = self.options.expected
        if not (expected.others_are_cards and choice in self._calls):
            return []
        calls = self._calls[choice].calls
        if any(c.name in expected.client_tools for c in calls) or (
            expected.client_tools and not ended
        ):
            return []
        del self._calls[choice]
        return [_update(call, choice, "backend", "done" if ended else "pending") for call in calls]


def _as_chunk(completion: Json) -> Json:
    choices = []
    for choice in objects(completion["choices"]):
        delta = dict(member(choice, "message"))
        if calls := objects(delta.get("tool_calls")):
            delta["tool_calls"] = [{**call, "index": n} for n, call in enumerate(calls)]
        choices.append({**without(choice, "message"), "delta": delta})
    return {**completion, "object": "chat.completion.chunk", "choices": choices}


def _error_of(whole: Json, choices: list[Json]) -> object:
    if not choices:
        return whole.get("error") or deltas.error_without_choices(whole)
    reasons = set(map(deltas.finish_reason, choices))
    if reasons & {"length", "content_filter"}:
        return None  # Hermes puts an error beside these, and does not where it does not stream
    said = next(filter(None, (holder.get("error") for holder in (whole, *choices))), None)
    failed = min(filter(deltas.FAILED.search, reasons), default="")
    return said or (failed and f"The upstream ended the reply with the reason {failed!r}.")


def _update(
    call: NativeCall, choice: int, runner: Runner, state: Literal["pending", "done"]
) -> CallUpdate:
    return CallUpdate(
        dialect=NAME,
        runner=runner,
        state=state,
        tool_use_id=call.id if runner == "client" else call.id or None,
        name=call.name,
        input=as_input(call.arguments),
        extra=call.extra,
        outcome_known=state != "done",
        choice=choice,
    )
