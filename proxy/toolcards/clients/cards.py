"""Clean text, and each card as a `tool_card` snapshot on an otherwise empty chunk."""

from toolcards.jsontext import Json, member, objects, string
from toolcards.model.events import CardUpdate
from toolcards.model.request import ChatRequest
from toolcards.protocols import sse
from toolcards.protocols.encoder import Setting, View, Writer
from toolcards.protocols.openai_chat.chunks import index_of
from toolcards.protocols.openai_chat.encoder import ChatWriter


class CardsWriter(ChatWriter):
    def card(self, update: CardUpdate) -> bytes:
        return self.frame({}, update.choice, tool_card=update.card.public(self.setting.styles))

    def assemble(self, stream: bytes) -> Json:
        return {**super().assemble(stream), "tool_cards": final_cards(stream)}


class CardsView(View):
    name = "cards"

    def writer(self, request: ChatRequest, setting: Setting) -> Writer:
        return CardsWriter(setting)


def final_cards(stream: bytes) -> list[Json]:
    """The last snapshot of each card. One from a later choice says which."""
    cards: Json = {}
    for whole in sse.objects_in(stream):
        if card := member(whole, "tool_card"):
            choice = next((index_of(choice) for choice in objects(whole.get("choices"))), 0)
            cards[string(card, "id")] = {**card, "choice": choice} if choice else card
    return list(cards.values())
