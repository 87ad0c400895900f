"""The reply as one stream, in which each card is a call that LibreChat starts on the spot."""

from msgspec.structs import replace

from toolcards.clients.inserting import InsertingEncoder
from toolcards.clients.librechat import calls
from toolcards.clients.librechat.load import LibreChatRequest
from toolcards.jsontext import Json
from toolcards.model.events import CallDelta, CardUpdate, End, Failure, TextDelta
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.openai_chat.chunks import chunk
from toolcards.protocols.openai_chat.encoder import call_entry


class RelayEncoder(InsertingEncoder):
    # The backend numbers its calls for the client without knowing of the cards among them.
    writes_calls = True

    def __init__(self, request: LibreChatRequest, options: EncoderOptions) -> None:
        super().__init__(options)
        # The relay's tools that LibreChat knows. A card of any other gets the generic one.
        self.offered = request.offered
        # A card that may carry its own name all the same.
        self.named_card = ""
        self._server = request.server
        self._has_role = False
        self._after_call = False
        self._cards = 0
        self._call_indexes: list[int] = []

    def text(self, event: TextDelta) -> bytes:
        if self._has_role and not self._after_call:
            return super().text(event)
        return self._before_text() + super().text(event)

    def card(self, update: CardUpdate) -> bytes:
        if not update.new:
            return b""
        # Text on each side of a card is rendered apart, so an open fence would swallow the prose.
        closer = self.pages[update.choice].leave_fence()
        before = self._before_text() + self.insert(closer, update.choice) if closer else b""
        tool = calls.listed_name(update.card.name)
        if tool not in self.offered and update.card.id != self.named_card:
            tool = calls.GENERIC
        index = self._cards + len(self._call_indexes)
        call = calls.write_call(update.card, tool, self._server, index)
        self._cards += 1
        self._after_call = True
        # Without the finish reason in the same chunk, the call waits for the end of the stream.
        return before + self.frame({"tool_calls": [call]}, finish="tool_calls")

    def call_delta(self, event: CallDelta) -> bytes:
        if event.index == len(self._call_indexes):
            self._call_indexes.append(self._cards + event.index)
        self._after_call = True
        entry = call_entry(replace(event, index=self._call_indexes[event.index]))
        return self.frame({"tool_calls": [entry]})

    def amend(self, choice: Json) -> Json:
        choice = super().amend(choice)
        reason = choice.get("finish_reason")
        return {**choice, "finish_reason": self.finish_reason(reason)} if reason else choice

    def finish_reason(self, reason: str | None) -> str:
        has_cut_call = self._call_indexes and End(reason).cut_short
        return "tool_calls" if self._cards and not has_cut_call else super().finish_reason(reason)

    def failure(self, failure: Failure) -> bytes:
        return self._role() + super().failure(failure)

    def emit(self, whole: Json, frame: bytes | None = None) -> bytes:
        return self._role() + super().emit(whole, frame)

    def _role(self) -> bytes:
        # Without a role in the first chunk, LibreChat does not take the reply for the assistant's.
        if self._has_role:
            return b""
        self._has_role = True
        return super().emit(chunk(self.envelope, {"role": "assistant", "content": ""}))

    def _before_text(self) -> bytes:
        # LibreChat drops text that follows a call, unless some reasoning comes between.
        needed, self._after_call = self._after_call and self.options.stream, False
        return self.frame({"reasoning_content": " "}) if needed else self._role()
