"""The UI message stream out."""

from toolcards.model.cards import Card
from toolcards.model.events import End, Failure
from toolcards.protocols import sse
from toolcards.protocols.parts import Finish, Kind, PartsEncoder

# Without `providerExecuted` the client runs the tool.
_RUN_BY_BACKEND = {"providerExecuted": True, "dynamic": True}


def _event(kind: str, **fields: object) -> bytes:
    return sse.encode({"type": kind, **fields})


class UiMessageEncoder(PartsEncoder):
    headers = {"x-vercel-ai-ui-message-stream": "v1"}  # noqa: RUF012
    _parts = 0

    def write_start(self) -> bytes:
        # A reply to the client's own results continues the same message. Without a new step, the
        # client would find those results last again, and send them for ever.
        return _event("start") + _event("start-step")

    def write_opening(self, kind: Kind) -> bytes:
        self._parts += 1
        self._part_id = f"{self.token}-{self._parts}"
        return _event(f"{kind}-start", id=self._part_id)

    def write_delta(self, kind: Kind, text: str) -> bytes:
        return sse.encode({"type": f"{kind}-delta", "id": self._part_id, "delta": text})

    def write_closing(self, kind: Kind) -> bytes:
        return _event(f"{kind}-end", id=self._part_id)

    def write_call(self, card: Card) -> bytes:
        title = card.display(self.options.styles).summary
        return _input(card.id, card, title=title, **_RUN_BY_BACKEND)

    def write_changed_call(self, card: Card) -> bytes:
        return self.write_call(card)

    def write_result(self, card: Card) -> bytes:
        call = {"toolCallId": card.id, **_RUN_BY_BACKEND}
        if card.state == "success":
            return _event("tool-output-available", **call, output=card.outcome)
        return _event("tool-output-error", **call, errorText=card.outcome)

    def write_client_call(self, call_id: str, card: Card) -> bytes:
        return _input(call_id, card)

    def write_finish(self, finish: Finish, end: End) -> bytes:
        reason = finish.replace("_", "-")
        return _event("finish-step") + _event("finish", finishReason=reason) + sse.DONE

    def write_failure(self, failure: Failure) -> bytes:
        return _event("error", errorText=failure.message) + sse.DONE


def _input(call_id: str, card: Card, **more: object) -> bytes:
    call = {"toolCallId": call_id, "toolName": card.name, "input": card.input}
    return _event("tool-input-available", **call, **more)
