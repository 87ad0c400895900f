"""The base of the encoders for app libraries, which keep a call open while its user is asked."""

from abc import abstractmethod

from toolcards.model.cards import FINAL, Card
from toolcards.model.events import CardUpdate, Question
from toolcards.model.request import Request
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.parts import PartsEncoder


class AppEncoder(PartsEncoder):
    """A reply that takes an answer goes on with the client's message, which has the open calls."""

    def __init__(self, options: EncoderOptions, request: Request) -> None:
        super().__init__(options, request.call_ids())
        self.resumed = set(request.answered)
        self._asked: set[str] = set()
        self._summaries: dict[str, str] = {}

    def card(self, update: CardUpdate) -> bytes:
        card = update.card
        if card.id not in self.resumed:
            return super().card(update)
        self.title(card)
        return self.begin() + (self.write_result(card) if card.state in FINAL else b"")

    def suspended(self, update: CardUpdate) -> bytes:
        if update.card.approval == "asked":
            return self._ask(update.card)
        return super().suspended(update)

    def question(self, event: Question) -> bytes:
        return self._ask(event.card)

    def title(self, card: Card) -> str:
        """The call's summary, after that of the call whose sub-agent made it."""
        summary = self._summaries[card.id] = card.display(self.options.styles).summary
        parent = self._summaries.get(card.parent or "")
        return f"{parent} › {summary}" if parent else summary

    def _ask(self, card: Card) -> bytes:
        if card.id in self._asked:
            return b""
        self._asked.add(card.id)
        return self.begin() + self.write_question(card)

    @abstractmethod
    def write_question(self, card: Card) -> bytes:
        """A request for approval of a call that the client has."""
