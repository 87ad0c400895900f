"""Clean text, and each card as a `tool_card` snapshot on an otherwise empty chunk."""

from toolcards.jsontext import Json
from toolcards.model.events import CardUpdate
from toolcards.model.request import Request
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.openai_chat.encoder import ChatEncoder
from toolcards.protocols.openai_chat.view import ChatView


class CardsEncoder(ChatEncoder):
    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options)
        # For the document: the last snapshot of each card. One from a later choice says which.
        self._cards: dict[str, Json] = {}

    def card(self, update: CardUpdate) -> bytes:
        card = update.card.public(self.options.styles)
        if not self.options.stream:
            self._cards[card["id"]] = {**card, "choice": update.choice} if update.choice else card
        return self.frame({}, update.choice, tool_card=card)

    def progress(self, update: CardUpdate) -> bytes:
        return self.card(update) if self.options.stream else b""

    def document(self) -> Json:
        return {**super().document(), "tool_cards": list(self._cards.values())}


class CardsView(ChatView):
    name = "cards"

    def encoder(self, request: Request, options: EncoderOptions) -> Encoder:
        return CardsEncoder(options)
