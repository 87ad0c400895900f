"""The base of the encoders for app libraries, which keep a call open while its user is asked."""

from abc import abstractmethod
from collections.abc import Iterable

from msgspec.structs import replace

from toolcards.model.cards import FINAL, Card
from toolcards.model.events import CardUpdate, Event, Question
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.parts import PartsEncoder


class AppEncoder(PartsEncoder):
    """A call that was put to the user gets its outcome under the id that the client has for it."""

    def __init__(self, options: EncoderOptions, taken_ids: Iterable[str] = ()) -> None:
        super().__init__(options, taken_ids)
        # The client's id for each card that continues such a call.
        self.resumed: dict[str, str] = {}
        self._asked: set[str] = set()
        self._summaries: dict[str, str] = {}

    def encode(self, event: Event) -> bytes:
        if not (isinstance(event, CardUpdate) and event.card.continues):
            return super().encode(event)
        card = event.card
        if event.new and card.approval in ("allowed", "denied"):
            self.resumed[card.id] = event.card.continues
        if card.id not in self.resumed:
            return super().encode(event)
        known = replace(card, id=self.resumed[card.id])
        if type(event) is CardUpdate:
            return self.begin() + (self.write_result(known) if card.state in FINAL else b"")
        return super().encode(replace(event, card=known))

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
