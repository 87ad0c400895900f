"""A run's events out. No `[DONE]` ends them, because the client throws on it."""

from toolcards.jsontext import as_text, present, string
from toolcards.model.cards import Card
from toolcards.model.events import End, Failure, Usage
from toolcards.model.request import Request
from toolcards.protocols import sse
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.parts import Finish, Kind, PartsEncoder

_CONTENT = {"text": "TEXT_MESSAGE_CONTENT", "reasoning": "REASONING_MESSAGE_CONTENT"}


def _event(kind: str, **fields: object) -> bytes:
    return sse.encode({"type": kind, **fields})


class RunEncoder(PartsEncoder):
    def __init__(self, options: EncoderOptions, request: Request) -> None:
        super().__init__(options, request.call_ids())
        self._run = {key: string(request.body, key) or self.token for key in ("threadId", "runId")}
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
        title = card.display(self.options.styles).summary
        return self._call(
            card.id, card, parentMessageId=self._parent_id(), metadata={"title": title}
        )

    def write_changed_call(self, card: Card) -> bytes:
        # The client replaces a call whose id it knows, where that call stands.
        return self._call(
            card.id, card, metadata={"title": card.display(self.options.styles).summary}
        )

    def write_result(self, card: Card) -> bytes:
        # The event has no field that says whether the call failed.
        result = {"role": "tool", "content": card.outcome, "metadata": {"state": card.state}}
        return _event("TOOL_CALL_RESULT", messageId=self._new_id(), toolCallId=card.id, **result)

    def write_client_call(self, call_id: str, card: Card) -> bytes:
        return self._call(call_id, card, parentMessageId=self._parent_id())

    def write_finish(self, finish: Finish, end: End) -> bytes:
        usage = self.usage or Usage()
        counts = present(
            inputTokens=usage.input_tokens,
            outputTokens=usage.output_tokens,
            totalTokens=usage.total_tokens,
        )
        return _event("RUN_FINISHED", **self._run, **({"usage": [counts]} if counts else {}))

    def write_failure(self, failure: Failure) -> bytes:
        return _event("RUN_ERROR", message=failure.message, code=failure.code)

    def _call(self, call_id: str, card: Card, **more: object) -> bytes:
        return (
            _event("TOOL_CALL_START", toolCallId=call_id, toolCallName=card.name, **more)
            + _event("TOOL_CALL_ARGS", toolCallId=call_id, delta=as_text(card.input))
            + _event("TOOL_CALL_END", toolCallId=call_id)
        )

    def _parent_id(self) -> str:
        self._parent = self._parent or self._new_id()
        return self._parent

    def _new_id(self) -> str:
        self._messages += 1
        return f"msg_{self.token}_{self._messages}"
