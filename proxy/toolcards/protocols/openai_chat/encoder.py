"""A reply as chat chunks, or as the completion that they add up to."""

from toolcards.jsontext import Json, loads, member, objects, present, without
from toolcards.model.events import (
    CallDelta,
    CardUpdate,
    Citation,
    End,
    Failure,
    FrameRest,
    Original,
    ReasoningDelta,
    RefusalDelta,
    Start,
    TextDelta,
)
from toolcards.protocols import sse
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.openai_chat import NAME
from toolcards.protocols.openai_chat.chunks import chunk, new_envelope, without_text
from toolcards.protocols.openai_chat.completion import Completion, with_texts
from toolcards.protocols.view import error_body


class ChatEncoder(Encoder):
    """Encodes all but the cards, which subclasses add."""

    # Whether a subclass writes the client's calls itself, so that the upstream's are taken out.
    writes_calls = False

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options)
        self.envelope = new_envelope(options.token, options.created, options.model)
        # Whether the upstream's own chunks go out.
        self.forwarding = options.upstream_api == NAME
        self._completion = None if options.stream else Completion()
        self._document: Json | None = None
        # Another protocol's calls are held, since only its ending shows that they are whole.
        self._held_calls: list[CallDelta] = []
        self._length = 0
        self._sends_frames = self.forwarding and options.stream

    def start(self, event: Start) -> bytes:
        if self.forwarding:
            self.envelope.update(event.original)
            self._document = None if self.writes_calls else event.document
            return b""
        self.envelope.update(present(id=event.id or None, model=event.model or None))
        return self.frame({"role": "assistant", "content": ""})

    def text(self, event: TextDelta) -> bytes:
        if event.frame and self._sends_frames:
            return event.frame
        if event.frame and self.forwarding:
            return self.emit(loads(sse.data_of(event.frame)))
        self._length += len(event.text)
        return self.emit(chunk(self.envelope, {"content": event.text}, event.choice))

    def reasoning(self, event: ReasoningDelta) -> bytes:
        return self._unless_forwarding({"reasoning_content": event.text}, event.choice)

    def refusal(self, event: RefusalDelta) -> bytes:
        return self._unless_forwarding({"refusal": event.text}, event.choice)

    def call_delta(self, event: CallDelta) -> bytes:
        if not (self.writes_calls or self.forwarding):
            self._held_calls.append(event)
        return b""

    def citation(self, event: Citation) -> bytes:
        span = {"start_index": max(0, self._length - event.chars), "end_index": self._length}
        cited = {"url": event.url, "title": event.title, **span}
        annotation = {"type": "url_citation", "url_citation": cited}
        return self._unless_forwarding({"annotations": [annotation]}, event.choice)

    def card(self, update: CardUpdate) -> bytes:
        return b""

    def original(self, event: Original) -> bytes:
        if not self.forwarding:
            return b""
        choices = objects(event.value.get("choices"))
        if (amended := list(map(self.amend, choices))) != choices:
            return self.emit({**event.value, "choices": amended})
        return self.emit(event.value, event.frame)

    def amend(self, choice: Json) -> Json:
        """A choice of the upstream's own chunk, as it is to go out."""
        if self.writes_calls and member(choice, "delta").get("tool_calls"):
            return {**choice, "delta": without(choice["delta"], "tool_calls")}
        return choice

    def frame_rest(self, event: FrameRest) -> bytes:
        rest = without_text(loads(sse.data_of(event.frame))) if self.forwarding else None
        return self.emit(rest) if rest else b""

    def end(self, end: End) -> bytes:
        if end.failure:
            return self.failure(end.failure)
        finish = b""
        if not self.forwarding:
            usage = present(usage=self.usage and self.usage.public())
            calls = () if end.cut_short else self._held_calls
            finish = b"".join(self.frame({"tool_calls": [call_entry(call)]}) for call in calls)
            reason = "tool_calls" if calls else end.reason
            finish += self.frame({}, finish=self.finish_reason(reason), **usage)
        elif not end.reason:
            finish = self.frame({}, finish=self.finish_reason(None))
        return finish + b"".join(map(self.original, end.tail)) + sse.DONE

    def finish_reason(self, reason: str | None) -> str:
        return reason or "stop"

    def failure(self, failure: Failure) -> bytes:
        """An error frame. No `[DONE]` follows, or a plain loop would take it for a clean stop."""
        error = error_body(failure.code, failure.message)["error"]
        return sse.encode({"error": {**error, **(failure.body or {})}})

    def document(self) -> Json:
        assert self._completion
        whole = self._completion.whole(self.envelope)
        if self._document:
            return with_texts(self._document, whole)
        return {**whole, **present(usage=self.usage and self.usage.public())}

    def frame(
        self, delta: Json, choice: int = 0, finish: str | None = None, **top: object
    ) -> bytes:
        whole = chunk(self.envelope, delta, choice, finish)
        whole.update(top)
        return self.emit(whole)

    def emit(self, whole: Json, frame: bytes | None = None) -> bytes:
        if self._completion:
            self._completion.add(whole)
            return b""
        return frame or sse.encode(whole)

    def _unless_forwarding(self, delta: Json, choice: int) -> bytes:
        return b"" if self.forwarding else self.frame(delta, choice)


def call_entry(delta: CallDelta) -> Json:
    """An entry of `tool_calls`."""
    head = {"id": delta.id, "type": "function"} if delta.id or delta.name else {}
    function = present(name=delta.name or None, arguments=delta.arguments)
    return {"index": delta.index, **head, "function": function, **delta.extra}
