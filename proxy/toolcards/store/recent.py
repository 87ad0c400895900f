"""The cards of the turns that were read last, which the next message of each chat needs again."""

from collections import OrderedDict
from collections.abc import Sequence
from threading import Lock

from toolcards.model.cards import Card
from toolcards.store.rows import ReplyRow

_MOST_BYTES = 64 * 1024 * 1024
_BYTES_PER_CARD = 1000


class RecentCards:
    """It keeps only cards that cannot change. A turn's own row is always read from the store."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, tuple[Sequence[Card], int]] = OrderedDict()
        self._size = 0
        self._lock = Lock()

    def get(self, reply: ReplyRow) -> Sequence[Card] | None:
        with self._lock:
            if reply.id not in self._kept:
                return None
            self._kept.move_to_end(reply.id)
            return self._kept[reply.id][0]

    def put(self, reply: ReplyRow, cards: Sequence[Card]) -> None:
        if reply.state != "done" or any(card.state == "pending" for card in cards):
            return
        size = sum(map(_size, cards))
        with self._lock:
            self._size += size - self._kept.pop(reply.id, ((), 0))[1]
            self._kept[reply.id] = cards, size
            while self._size > _MOST_BYTES:
                self._size -= self._kept.popitem(last=False)[1][1]


def _size(card: Card) -> int:
    """A call's text is about as long as its input, which a question has again."""
    files = sum(len(file.url) for file in card.attachments) if card.attachments else 0
    return _BYTES_PER_CARD + 3 * len(card.call) + len(card.result or "") + files
