"""Keeping a card from LibreChat for as long as its call may turn out to need an approval.

A card cannot be taken back, and one that ends says "Ran". Many backends announce a call as running
just before they ask about it. So a new card waits briefly, with all that follows it, and one that
waits for an answer is left to the next reply.
"""

from collections import deque

from toolcards.model.cards import FINAL
from toolcards.model.events import CardUpdate, Event, NeverRan, StreamOpened, Suspended

HOLD_SECONDS = 1.5


class Holdback:
    def __init__(self) -> None:
        # Each event with the time at which it goes, whatever happens.
        self._queue: deque[tuple[Event, float]] = deque()
        # The latest update of each card that has not been shown.
        self._unshown: dict[str, CardUpdate] = {}
        # Those of them that have left the queue because they ask.
        self._asking: set[str] = set()

    @property
    def due(self) -> float | None:
        """When `feed` is to be called again at the latest."""
        return self._queue[0][1] if self._queue else None

    def feed(self, events: list[Event], now: float) -> list[Event]:
        """The events that can go now."""
        ready: list[Event] = []
        for event in events:
            if type(event) is StreamOpened:
                ready.append(event)
                continue
            if isinstance(event, CardUpdate) and event.card.runner == "backend":
                card_id = event.card.id
                if event.new or card_id in self._unshown:
                    self._unshown[card_id] = event
                    if not (event.new or card_id in self._asking):
                        continue
                    self._asking.discard(card_id)
            self._queue.append((event, now + HOLD_SECONDS))
        while self._queue:
            event, due = self._queue[0]
            latest = self._unshown.get(event.card.id) if isinstance(event, CardUpdate) else None
            if latest and now < due and _may_yet_ask(latest):
                break
            self._queue.popleft()
            ready += self._shown(latest) if latest else [event]
        return ready

    def _shown(self, latest: CardUpdate) -> list[Event]:
        card = latest.card
        if isinstance(latest, Suspended) or (card.approval == "asked" and card.state == "pending"):
            self._asking.add(card.id)
            return []
        del self._unshown[card.id]
        first = CardUpdate(card, True, latest.choice)
        return [first, latest] if isinstance(latest, NeverRan) else [first]


def _may_yet_ask(latest: CardUpdate) -> bool:
    card = latest.card
    is_over = card.state in FINAL or isinstance(latest, NeverRan | Suspended)
    return not (is_over or card.approval or card.progress)
