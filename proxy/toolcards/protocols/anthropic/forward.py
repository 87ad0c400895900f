"""A Messages stream out, when the upstream speaks it too and its own events can be passed on.

Cards add blocks and split text, so every block gets a new index. All else stays as it came.
"""

from toolcards.jsontext import Json, index_of, member, without
from toolcards.model.cards import Card
from toolcards.model.events import (
    CardUpdate,
    Citation,
    End,
    Failure,
    Original,
    ReasoningDelta,
    RefusalDelta,
)
from toolcards.protocols.anthropic import NAME
from toolcards.protocols.anthropic.encoder import MessagesEncoder
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.parts import Finish, Kind


class ForwardingEncoder(MessagesEncoder):
    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options)
        # The new indexes of the upstream's open blocks, other than text.
        self._indexes: dict[int, int] = {}
        # A text block that the upstream has started, and of which nothing has been shown yet.
        self._unshown: Json | None = None

    def reasoning(self, event: ReasoningDelta) -> bytes:
        return b""

    def refusal(self, event: RefusalDelta) -> bytes:
        return b""

    def citation(self, event: Citation) -> bytes:
        return b""

    def original(self, event: Original) -> bytes:
        native = event.value
        match native.get("type"):
            case "message_start":
                first, self.begun = not self.begun, True
                return self.emit(native) if first else b""
            case "content_block_start":
                return self.begin() + self.close_part() + self._start(native)
            case "content_block_delta" | "content_block_stop":
                return self._continue(native)
        return self.begin() + self.emit(native)

    def card(self, update: CardUpdate) -> bytes:
        return b"" if update.card.dialect == NAME else super().card(update)

    def client_call(self, card: Card, choice: int) -> bytes:
        # It has been passed on. One that a failure cuts never gets its stop, so no client runs it.
        return b""

    def opens_block(self, text: str) -> bool:
        """The upstream's own blank blocks stay, since its thinking verifies only with them."""
        return self._unshown is not None or super().opens_block(text)

    def write_opening(self, kind: Kind) -> bytes:
        block, self._unshown = self._unshown, None
        return self.start_block(block) if block else super().write_opening(kind)

    def ending(self, finish: Finish, end: End) -> Json:
        return end.tail[0].value if end.tail else super().ending(finish, end)

    def error(self, failure: Failure) -> Json:
        event = super().error(failure)
        own = without(failure.body or {}, "type") if self.has_cards else failure.body or {}
        return {**event, "error": {**event["error"], **own}}

    def _start(self, event: Json) -> bytes:
        block = member(event, "content_block")
        if block.get("type") == "text":
            self._unshown = block
            return b""
        self._unshown = None
        self.index += 1
        self._indexes[index_of(event)] = self.index
        return self.emit({**event, "index": self.index})

    def _continue(self, event: Json) -> bytes:
        stop = event["type"] == "content_block_stop"
        index = (self._indexes.pop if stop else self._indexes.get)(index_of(event), None)
        if stop and event.get("incomplete") is True:
            return self._withdraw(event, index)
        if index is not None:
            return self.emit({**event, "index": index})
        if stop:
            return b""  # text stays open, since the scanner may still hold the end of it
        before = b"" if self.open_kind else self.open_part("text")  # for a citation
        return before + self.emit({**event, "index": self.index})

    def _withdraw(self, stop: Json, index: int | None) -> bytes:
        """The client takes an incomplete block out, and the next block has its index."""
        if index is None and not self.open_kind:
            return b""
        out = self.emit({**stop, "index": self.index if index is None else index})
        self.open_kind = None
        self.index -= 1
        return out
