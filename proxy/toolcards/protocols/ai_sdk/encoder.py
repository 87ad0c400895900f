"""The UI message stream out."""

from toolcards.jsontext import Json, present
from toolcards.model.cards import Card
from toolcards.model.events import CardUpdate, Citation, End, Failure, Usage
from toolcards.protocols import sse
from toolcards.protocols.apps import AppEncoder
from toolcards.protocols.parts import Finish, Kind

# Without `providerExecuted` the client runs the tool.
_RUN_BY_BACKEND = {"providerExecuted": True, "dynamic": True}


def _event(kind: str, **fields: object) -> bytes:
    return sse.encode({"type": kind, **fields})


class UiMessageEncoder(AppEncoder):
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
        return _input(card.id, card, title=self.title(card), **_RUN_BY_BACKEND)

    def write_changed_call(self, card: Card) -> bytes:
        return self.write_call(card)

    def write_result(self, card: Card) -> bytes:
        call = {"toolCallId": card.id, **_RUN_BY_BACKEND}
        if card.approval == "denied" and card.id in self.resumed:
            return _event("tool-output-denied", toolCallId=card.id)
        if card.state == "success":
            result = _event("tool-output-available", **call, output=card.report)
        else:
            result = _event("tool-output-error", **call, errorText=card.outcome)
        files = (f for f in card.attachments if f.url)
        return result + b"".join(_event("file", url=f.url, mediaType=f.media_type) for f in files)

    def write_question(self, card: Card) -> bytes:
        return _event("tool-approval-request", approvalId=card.id, toolCallId=card.id)

    def progress(self, update: CardUpdate) -> bytes:
        call = {"toolCallId": update.card.id, **_RUN_BY_BACKEND}
        output = update.card.progress or ""
        return _event("tool-output-available", **call, output=output, preliminary=True)

    def citation(self, event: Citation) -> bytes:
        source = present(sourceId=event.url, url=event.url, title=event.title or None)
        return self.begin() + _event("source-url", **source)

    def write_client_call(self, call_id: str, card: Card) -> bytes:
        return _input(call_id, card)

    def write_finish(self, finish: Finish, end: End) -> bytes:
        ending = present(
            finishReason=finish.replace("_", "-"),
            messageMetadata=self.usage and {"usage": _counts(self.usage)},
        )
        return _event("finish-step") + _event("finish", **ending) + sse.DONE

    def write_failure(self, failure: Failure) -> bytes:
        return error_frames(failure.message)


def error_frames(message: str) -> bytes:
    return _event("error", errorText=message) + sse.DONE


def _counts(usage: Usage) -> Json:
    return present(
        inputTokens=usage.input_tokens,
        outputTokens=usage.output_tokens,
        totalTokens=usage.total_tokens,
    )


def _input(call_id: str, card: Card, **more: object) -> bytes:
    call = {"toolCallId": call_id, "toolName": card.name, "input": card.input}
    return _event("tool-input-available", **call, **more)
