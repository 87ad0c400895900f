"""From a backend's events to a client's, without I/O: markup leaves the text, and calls get cards.

Every way in which a reply can end goes through `_end`. It releases held text and closes open
cards, so that no encoder has to remember to.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from toolcards.history.memory import KeptBlock
from toolcards.markup.dialect import Grammar
from toolcards.markup.scanner import Piece, Scanner
from toolcards.model.cards import REFUSED, Card
from toolcards.model.events import (
    CallsLost,
    CallUpdate,
    CardUpdate,
    End,
    Event,
    FrameRest,
    NeverRan,
    ProviderData,
    Question,
    Suspended,
    TextDelta,
    TextEnd,
    Usage,
)
from toolcards.model.ledger import Ledger
from toolcards.model.limits import Limits
from toolcards.protocols.questions import gap_after

# The scanner's own search is quicker on longer text.
_SHORT_TEXT = 200


class Choice:
    __slots__ = ("blocks", "ledger", "scanner")

    def __init__(self, scanner: Scanner, ledger: Ledger) -> None:
        self.scanner = scanner
        self.ledger = ledger
        self.blocks: list[KeptBlock] = []


class Pipeline:
    def __init__(self, grammar: Grammar, limits: Limits, mint: Callable[[], str]) -> None:
        self.choices: dict[int, Choice] = {}
        self._grammar = grammar
        self._limits = limits
        self._mint = mint
        self._ended = False
        self._first = self._choice(0)
        self.ledger = self._first.ledger
        # How much text the turn had before this reply.
        self._resumed_at = 0
        # The reply's tokens so far, and those of its earlier requests. Each request counts anew.
        self._usage: Usage | None = None
        self._earlier_usage: Usage | None = None

    def resume(
        self, text: str, cards: Sequence[Card], blocks: Sequence[KeptBlock], *, lost: bool
    ) -> list[CardUpdate]:
        """Go on with a turn that paused. `lost` says that its backend no longer has its calls."""
        self.ledger.restore(text, cards)
        self._first.blocks, self._resumed_at = list(blocks), len(text)
        if lost:
            self.ledger.forget_ids()
        changed = self.ledger.put([_resumed(card, lost) for card in cards if card.is_open])
        return [CardUpdate(card, False) for card in changed]

    def count_anew(self) -> None:
        self._earlier_usage = self._usage

    def feed_text(self, event: TextDelta) -> list[Event] | None:
        """Like `feed`, but None says that the event goes to the client as it is."""
        if self._ended:
            return []
        text, choice = event.text, self._choice(event.choice) if event.choice else self._first
        scanner = choice.scanner
        is_plain = (
            scanner.plain and 0 < len(text) < _SHORT_TEXT and scanner.notable.isdisjoint(text)
        )
        if is_plain or (pieces := scanner.feed(text)) == [text]:
            choice.ledger.pieces.append(text)
            return None
        events = self._pieces(pieces, event.choice)
        return [FrameRest(event.frame), *events] if event.frame else events

    def feed(self, events: list[Event]) -> list[Event]:
        """The events for the client. Nothing follows the first `End`."""
        return [out for event in events if not self._ended for out in self._event(event)]

    def _choice(self, index: int) -> Choice:
        if index not in self.choices:
            scanner = Scanner(self._grammar, self._limits.markup_chars)
            self.choices[index] = Choice(scanner, Ledger(self._mint, self._limits))
        return self.choices[index]

    def _event(self, event: Event) -> list[Event]:
        match event:
            case TextDelta():
                return [event] if (changed := self.feed_text(event)) is None else changed
            case CallUpdate():
                return self._pieces(self._choice(event.choice).scanner.report(event), event.choice)
            case TextEnd(index):
                return self._pieces(self._choice(index).scanner.finish(), index)
            case ProviderData(api, block):
                choice = self.choices[0]
                ledger = choice.ledger
                choice.blocks.append(KeptBlock(ledger.anchor, len(ledger.cards), block, api))
                return []
            case Usage():
                event = self._usage = event.plus(self._earlier_usage)
            case CallsLost():
                return []
            case End():
                return self._end(event)
        return [event]

    def _pieces(self, pieces: list[Piece], index: int) -> list[Event]:
        ledger = self.choices[index].ledger
        events: list[Event] = []
        for piece in pieces:
            if isinstance(piece, CallUpdate) and ledger.accepts(piece):
                events += ledger.note(piece, index)
            elif text := piece if isinstance(piece, str) else piece.raw:
                ledger.pieces.append(text)
                events.append(TextDelta(text, index))
        return events

    def _end(self, end: End) -> list[Event]:
        self._ended = True
        events: list[Event] = []
        for index, choice in self.choices.items():
            events += self._pieces(choice.scanner.finish(), index)
            ledger = choice.ledger
            asked = [] if end.failure else ledger.asked()
            closed = ledger.close("pending") if asked else ledger.close() + ledger.deny_asked()
            events += (CardUpdate(card, False, index) for card in closed)
            unfinished = Suspended if asked else NeverRan
            events += (unfinished(card, False, index) for card in ledger.cards if card.is_open)
            # A client that has calls to run sends their results, and is asked in reply to that.
            runs = any(card.runner == "client" and card.state == "pending" for card in ledger.cards)
            if asked and not runs:
                events.append(Question(asked[0], gap_after(ledger.text[self._resumed_at :])))
        return [*events, end]


def _resumed(card: Card, lost: bool) -> Card:
    if card.approval == "denied":
        return replace(card, state="error", result=REFUSED)
    if not lost:
        return replace(card, state="running")
    return card if card.answer or card.decided_by else replace(card, state="interrupted")
