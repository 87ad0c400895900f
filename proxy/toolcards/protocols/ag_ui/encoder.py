"""A run's events out. No `[DONE]` ends them, because the client throws on it."""

from toolcards.jsontext import Json, as_text, present, string
from toolcards.model.cards import Card
from toolcards.model.events import CardUpdate, Citation, End, Failure, Usage
from toolcards.model.request import Request
from toolcards.protocols import sse
from toolcards.protocols.ag_ui.load import resumed_calls
from toolcards.protocols.apps import AppEncoder
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.parts import Finish, Kind
from toolcards.protocols.questions import plain_text

_CONTENT = {"text": "TEXT_MESSAGE_CONTENT", "reasoning": "REASONING_MESSAGE_CONTENT"}
_ANSWER = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "always": {"type": "boolean"}},
    "required": ["approved"],
}


def _event(kind: str, **fields: object) -> bytes:
    return sse.encode({"type": kind, **fields})


class RunEncoder(AppEncoder):
    def __init__(self, options: EncoderOptions, request: Request) -> None:
        super().__init__(options, request)
        self._run = {key: string(request.body, key) or self.token for key in ("threadId", "runId")}
        self._decisions = resumed_calls(request.body)
        self._interrupts: list[Json] = []
        self._messages = 0
        self._message_id = ""
        # The assistant message that a call would join now. Without one, it makes its own.
        self._parent = ""

    def write_start(self) -> bytes:
        return _event("RUN_STARTED", **self._run)

    def write_opening(self, kind: Kind) -> bytes:
        message_id = self._message_id = self._new_id()
        self._parent = message_id if kind == "text" else ""
        if kind == "text":
            return _event("TEXT_MESSAGE_START", messageId=message_id, role="assistant")
        message = _event("REASONING_MESSAGE_START", messageId=message_id, role="reasoning")
        return _event("REASONING_START", messageId=message_id) + message

    def write_delta(self, kind: Kind, text: str) -> bytes:
        return sse.encode({"type": _CONTENT[kind], "messageId": self._message_id, "delta": text})

    def write_closing(self, kind: Kind) -> bytes:
        ends = (
            ["TEXT_MESSAGE_END"] if kind == "text" else ["REASONING_MESSAGE_END", "REASONING_END"]
        )
        return b"".join(_event(end, messageId=self._message_id) for end in ends)

    def write_call(self, card: Card) -> bytes:
        return self._call(card.id, card, parentMessageId=self._parent_id(), **self._about(card))

    def write_changed_call(self, card: Card) -> bytes:
        # The client replaces a call whose id it knows, where that call stands.
        return self._call(card.id, card, **self._about(card))

    def write_result(self, card: Card) -> bytes:
        # The event has no field that says whether the call failed.
        metadata = present(
            state=card.state,
            decision=self._decisions.get(card.id),
            attachments=card.attachments or None,
            outcome_known=None if card.outcome_known else False,
        )
        result = {"role": "tool", "content": card.outcome, "metadata": metadata}
        return _event("TOOL_CALL_RESULT", messageId=self._new_id(), toolCallId=card.id, **result)

    def suspended(self, update: CardUpdate) -> bytes:
        """A call can have only one result, so one that is under way stays open too."""
        return super().suspended(update) if update.card.is_asked else b""

    def write_question(self, card: Card) -> bytes:
        interrupt = {"id": card.id, "reason": "tool_call", "toolCallId": card.id}
        message = plain_text(card)
        self._interrupts.append({**interrupt, "message": message, "responseSchema": _ANSWER})
        return b""

    def citation(self, event: Citation) -> bytes:
        source = {"url": event.url, "title": event.title}
        return self.begin() + _event("CUSTOM", name="source", value=source)

    def write_client_call(self, call_id: str, card: Card) -> bytes:
        return self._call(call_id, card, parentMessageId=self._parent_id())

    def write_finish(self, finish: Finish, end: End) -> bytes:
        usage = self.usage or Usage()
        counts = present(
            inputTokens=usage.input_tokens,
            outputTokens=usage.output_tokens,
            totalTokens=usage.total_tokens,
        )
        outcome = {"type": "interrupt", "interrupts": self._interrupts}
        more = present(
            usage=[counts] if counts else None, outcome=outcome if self._interrupts else None
        )
        return _event("RUN_FINISHED", **self._run, **more)

    def write_failure(self, failure: Failure) -> bytes:
        return _event("RUN_ERROR", message=failure.message, code=failure.code)

    def _call(self, call_id: str, card: Card, **more: object) -> bytes:
        return (
            _event("TOOL_CALL_START", toolCallId=call_id, toolCallName=card.name, **more)
            + _event("TOOL_CALL_ARGS", toolCallId=call_id, delta=as_text(card.input))
            + _event("TOOL_CALL_END", toolCallId=call_id)
        )

    def _about(self, card: Card) -> Json:
        return {"metadata": present(title=self.title(card), parent=card.parent)}

    def _parent_id(self) -> str:
        self._parent = self._parent or self._new_id()
        return self._parent

    def _new_id(self) -> str:
        self._messages += 1
        return f"msg_{self.token}_{self._messages}"
