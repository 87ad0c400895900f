"""The reply as one stream, in which each card is a call that LibreChat starts on the spot."""

from collections.abc import Callable
from typing import NamedTuple

from toolcards.clients.librechat import calls
from toolcards.clients.librechat.load import LibreChatRequest
from toolcards.jsontext import Json, member, objects
from toolcards.model.cards import FINAL, Card
from toolcards.model.events import CardUpdate, End, Passthrough, Text
from toolcards.protocols.encoder import Setting
from toolcards.protocols.openai_chat.chunks import NativeCalls
from toolcards.protocols.openai_chat.encoder import InsertingWriter


class Unnamed(NamedTuple):
    """A card that was written with the generic tool, and the frame that would name it."""

    card_id: str
    tool: str
    frame: bytes
    named_frame: bytes


def _ignore(card: Card) -> None:
    pass


class RelayWriter(InsertingWriter):
    def __init__(self, request: LibreChatRequest, setting: Setting) -> None:
        super().__init__(setting)
        # The relay listens here for a card's start, and for the last that will be heard of it.
        self.opened: Callable[[Card], None] = _ignore
        self.settled: Callable[[Card], None] = _ignore
        # For the caller to collect.
        self.unnamed: list[Unnamed] = []
        self._server = request.server
        self._offered = request.offered
        self._stream = request.stream
        self._greeted = False
        self._after_call = False
        self._cards = 0
        # The backend numbers its native calls without knowing of the cards among them.
        self._native = NativeCalls()
        self._native_indexes: list[int] = []

    def text(self, event: Text) -> bytes:
        if self._greeted and not self._after_call:
            return super().text(event)
        return self._before_text() + super().text(event)

    def card(self, update: CardUpdate) -> bytes:
        out = self._start(update) if update.new else b""
        if update.card.state in FINAL:
            self.settled(update.card)
        return out

    def never_ran(self, update: CardUpdate) -> bytes:
        self.settled(update.card)
        return b""

    def other(self, event: Passthrough) -> bytes:
        if event.chunk and (choices := objects(event.chunk.get("choices"))):
            changed = [self._choice(choice) for choice in choices]
            if changed != choices:
                event = Passthrough({**event.chunk, "choices": changed})
        return self._greeting() + super().other(event)

    def end(self, end: End) -> bytes:
        if end.failure or end.reason or not self._cards:
            return self._greeting() + super().end(end)
        finish = self.frame({}, finish="tool_calls")
        return finish + super().end(End("tool_calls", end.usage, tail=end.tail))

    def _start(self, update: CardUpdate) -> bytes:
        card, index = update.card, self._cards + len(self._native_indexes)
        self.opened(card)
        # Text on each side of a card is rendered apart, so an open fence would swallow the prose.
        closer = self.pages[update.choice].leave_fence()
        before = self._before_text() + self.insert(closer, update.choice) if closer else b""
        tool = calls.listed_name(card.name)
        frame = self._call(card, tool if tool in self._offered else calls.GENERIC, index)
        if tool not in self._offered and self._stream:
            self.unnamed.append(Unnamed(card.id, tool, frame, self._call(card, tool, index)))
        self._cards += 1
        self._after_call = True
        return self._greeting() + before + frame

    def _call(self, card: Card, tool: str, index: int) -> bytes:
        # Without the finish reason in the same chunk, the call waits for the end of the stream.
        call = calls.write_call(card, tool, self._server, index)
        return self.frame({"tool_calls": [call]}, finish="tool_calls")

    def _greeting(self) -> bytes:
        # Without a role in the first chunk, LibreChat does not take the reply for the assistant's.
        greeted, self._greeted = self._greeted, True
        return b"" if greeted else self.frame({"role": "assistant", "content": ""})

    def _before_text(self) -> bytes:
        # LibreChat drops text that follows a call, unless some reasoning comes between.
        needed, self._after_call = self._after_call and self._stream, False
        return self._greeting() + (self.frame({"reasoning_content": " "}) if needed else b"")

    def _choice(self, choice: Json) -> Json:
        delta = member(choice, "delta")
        if native := objects(delta.get("tool_calls")):
            self._after_call = True
            renumbered = [{**call, "index": self._native_index(call)} for call in native]
            choice = {**choice, "delta": {**delta, "tool_calls": renumbered}}
        if self._cards and choice.get("finish_reason"):
            choice = {**choice, "finish_reason": "tool_calls"}
        return choice

    def _native_index(self, call: Json) -> int:
        position = self._native.add(call)
        if position == len(self._native_indexes):
            self._native_indexes.append(self._cards + position)
        return self._native_indexes[position]
