"""Canonical MindRoom tags, whatever dialect came in, for MindRoom's fork of LibreChat."""

from msgspec.structs import replace

from toolcards.clients.inserting import InsertingEncoder
from toolcards.clients.labels import Labels
from toolcards.markup.mindroom import write_tag
from toolcards.model.cards import FINAL, Card
from toolcards.model.events import CardUpdate
from toolcards.model.request import Request
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.openai_chat.view import ChatView


class TagsEncoder(InsertingEncoder):
    """Each tag is a delta of its own, as MindRoom sends them, and ids count from 1."""

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options)
        self._labels = Labels()

    def card(self, update: CardUpdate) -> bytes:
        card = update.card
        out = self._tag(replace(card, state="running"), update.choice) if update.new else b""
        return out + self._tag(card, update.choice) if card.state in FINAL else out

    def never_ran(self, update: CardUpdate) -> bytes:
        # A start tag without its done tag would spin for ever.
        closed = replace(update.card, state="success", result=update.card.outcome)
        return self._tag(closed, update.choice)

    def _tag(self, card: Card, choice: int) -> bytes:
        """A tag has only a call and a result, so the other fields go into those as words."""
        result = card.report if card.may_have_failed else card.result
        if files := [f"Attached: {file.line}" for file in card.attachments]:
            result = "\n".join(filter(None, (result, *files)))
        worded = replace(card, call=self._labels.prefix(card) + card.call, result=result)
        return self.insert(write_tag(worded, str(card.index + 1)), choice)


class TagsView(ChatView):
    name = "tags"

    def encoder(self, request: Request, options: EncoderOptions) -> Encoder:
        return TagsEncoder(options)
