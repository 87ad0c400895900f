"""The reply as one stream, in which each card is a call that LibreChat starts on the spot."""

import re
from functools import partial

from msgspec.structs import replace

from toolcards.clients.inserting import InsertingEncoder
from toolcards.clients.librechat import calls
from toolcards.clients.librechat.links import Links
from toolcards.clients.librechat.load import LibreChatRequest
from toolcards.clients.librechat.thoughts import Piece, Thoughts, harmless
from toolcards.jsontext import Json, well_formed
from toolcards.model.cards import Card
from toolcards.model.events import (
    CallDelta,
    CardUpdate,
    Citation,
    End,
    Event,
    Failure,
    FrameRest,
    Question,
    TextDelta,
    TextEnd,
)
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.openai_chat.chunks import chunk
from toolcards.protocols.openai_chat.encoder import call_entry
from toolcards.protocols.questions import BREAK, markdown

# With one of these in a code block, LibreChat rewrites the block's dollar signs as for formulas.
_REWRITTEN = re.compile(r"`(?=`)|\$(?=\\+(?:ce|pu)\{)")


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
        self._cards: dict[str, Card] = {}
        self._call_indexes: list[int] = []
        self._thoughts = Thoughts()
        self._sources, self._files = Links("Sources"), Links("Files")

    @property
    def holds_text(self) -> bool:
        """Whether a `TextEnd` would bring more text."""
        return bool(self._thoughts.held or self._sources or self._files)

    def encode(self, event: Event) -> bytes:
        return self._last_text() if type(event) is TextEnd else super().encode(event)

    def text(self, event: TextDelta) -> bytes:
        pieces = self._thoughts.feed(event.text) if self.options.stream else None
        if pieces is None:
            return self._text(event)
        rest = self.frame_rest(FrameRest(event.frame)) if event.frame else b""
        return rest + self._pieces(pieces)

    def citation(self, event: Citation) -> bytes:
        self._sources.add(event.url, event.title)
        return b""

    def question(self, event: Question) -> bytes:
        before, page = self._last_text(), self.pages[0]
        if gap := page.open_block() if page.pieces and not self._after_call else "":
            before += self.insert(gap, 0)
        page.resume()
        # In a text part of its own, nothing that the model wrote can change how it is rendered.
        self._after_call = bool(page.pieces or self._cards)
        return before + self._pieces([Piece(self.question_text(event.card), False)])

    def question_text(self, card: Card) -> str:
        return markdown(card, partial(_REWRITTEN.sub, rf"\g<0>{BREAK}")) + self.prompt

    def card(self, update: CardUpdate) -> bytes:
        card = update.card
        for file in card.attachments:
            self._files.add(file.url, file.name)
        if not update.new:
            return b""
        before = self._pieces(self._thoughts.release())
        # Text on each side of a card is rendered apart, so an open fence would swallow the prose.
        closer = self.pages[update.choice].leave_fence()
        if closer:
            before += self._before_text() + self.insert(closer, update.choice)
        tool = calls.listed_name(card.name)
        if tool not in self.offered and card.id != self.named_card:
            tool = calls.GENERIC
        index = len(self._cards) + len(self._call_indexes)
        call = calls.write_call(card, tool, self._server, index, self._parent_label(card))
        self._cards[card.id] = card
        self._after_call = True
        # Without the finish reason in the same chunk, the call waits for the end of the stream.
        return before + self.frame({"tool_calls": [call]}, finish="tool_calls")

    def call_delta(self, event: CallDelta) -> bytes:
        if self.forwarding:
            return self._call(event)
        self._held_calls.append(event)
        return b""

    def _call(self, event: CallDelta) -> bytes:
        before = b""
        if event.index == len(self._call_indexes):
            before = self._pieces(self._thoughts.release())
            self._call_indexes.append(len(self._cards) + event.index)
        self._after_call = True
        entry = call_entry(replace(event, index=self._call_indexes[event.index]))
        return before + self.frame({"tool_calls": [entry]})

    def amend(self, choice: Json) -> Json:
        choice = super().amend(choice)
        reason = choice.get("finish_reason")
        return {**choice, "finish_reason": self.finish_reason(reason)} if reason else choice

    def finish_reason(self, reason: str | None) -> str:
        has_cut_call = self._call_indexes and End(reason).cut_short
        return "tool_calls" if self._cards and not has_cut_call else super().finish_reason(reason)

    def end(self, end: End) -> bytes:
        if end.failure:
            return super().end(end)
        held, self._held_calls = self._held_calls, []
        last = self._last_text() + b"".join(map(self._call, () if end.cut_short else held))
        return last + super().end(
            replace(end, reason="tool_calls") if self._call_indexes and held else end
        )

    def failure(self, failure: Failure) -> bytes:
        return self._role() + super().failure(failure)

    def emit(self, whole: Json, frame: bytes | None = None) -> bytes:
        return self._role() + super().emit(whole, frame)

    def _text(self, event: TextDelta) -> bytes:
        if self._has_role and not self._after_call:
            return super().text(event)
        return self._before_text() + super().text(event)

    def _pieces(self, pieces: list[Piece]) -> bytes:
        frames = []
        for text, is_thought in pieces:
            if is_thought:
                self._after_call = False
                frames.append(self.frame({"reasoning_content": text}))
            else:
                frames += (self._text(TextDelta(part)) for part in harmless(text))
        return b"".join(frames)

    def _last_text(self) -> bytes:
        held, page = self._pieces(self._thoughts.release()), self.pages[0]
        said = "".join(page.pieces)
        if not (lists := self._files.take(said) + self._sources.take(said)):
            return held
        closer = page.leave_fence()
        page.resume()
        return held + self._pieces([Piece(well_formed(closer + lists), False)])

    def _parent_label(self, card: Card) -> str:
        parent = self._cards.get(card.parent or "")
        if not parent:
            return ""
        summary = parent.display(self.options.styles).summary
        return summary if summary.startswith(parent.name) else f"{parent.name}: {summary}"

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
