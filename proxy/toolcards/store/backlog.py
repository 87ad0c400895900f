"""The writes that are not committed yet, in order. No look-up costs more as they pile up."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice

import sqlalchemy as sa

from toolcards.jsontext import dumps
from toolcards.store.rows import CardRow, ReplyRow

Job = Callable[[sa.Connection], object]
# A fingerprint, in one conversation or, with None, in all.
_Group = tuple[str, str | None]


@dataclass(eq=False, slots=True)
class Write:
    """What has changed of one reply, or else a job."""

    key: str | int
    reply_ids: Sequence[str]
    # Its place in the order.
    number: int = 0
    # A function, so that the reply's text is joined once per commit and not once per card.
    reply: Callable[[], ReplyRow] | None = None
    cards: dict[str, CardRow] = field(default_factory=dict)
    # The reply once it has ended. `cards` then has all its cards.
    ended: ReplyRow | None = None
    job: Job | None = None
    # Whether the committer has it just as it is now.
    taken: bool = False
    # The bytes that only this write keeps in memory, once they have been measured.
    size: int = 0


class Backlog:
    def __init__(self) -> None:
        self.size = 0
        self._numbers = count(1)
        self._writes: OrderedDict[str | int, Write] = OrderedDict()
        self._by_card: dict[str, Write] = {}
        # Ended replies by group, then by digest, oldest first.
        self._alike: dict[_Group, dict[str, dict[Write, None]]] = {}

    def __len__(self) -> int:
        return len(self._writes)

    def __iter__(self) -> Iterator[Write]:
        return iter(self._writes.values())

    @property
    def last_number(self) -> int:
        return next(reversed(self._writes.values())).number

    def add_job(self, job: Job, reply_ids: Sequence[str], size: int) -> None:
        number = next(self._numbers)
        self._writes[number] = Write(number, reply_ids, number, job=job, size=size)
        self.size += size

    def add_reply(
        self, reply_id: str, reply: Callable[[], ReplyRow], cards: Iterable[CardRow], ended: bool
    ) -> Write:
        write = self._writes.get(reply_id)
        if not write:
            write = self._writes[reply_id] = Write(reply_id, (reply_id,), next(self._numbers))
        elif write.taken:
            write.taken, write.number = False, next(self._numbers)
            self._writes.move_to_end(reply_id)
        for row in cards:
            write.cards[row.card.id], self._by_card[row.card.id] = row, write
        self._forget_end(write)
        write.reply, write.ended = reply, reply() if ended else None
        if write.ended:
            for group in _groups(write.ended):
                self._alike.setdefault(group, {}).setdefault(write.ended.digest, {})[write] = None
        return write

    def measure(self, write: Write) -> None:
        """An open reply counts for nothing, since its run holds the same rows."""
        if write.ended and not write.size:
            write.size = len(dumps(write.ended)) + sum(map(len, map(dumps, write.cards.values())))
            self.size += write.size

    def remove(self, write: Write) -> None:
        del self._writes[write.key]
        for card_id in write.cards:
            self._by_card.pop(card_id, None)
        self._forget_end(write)

    def remove_cards(self, write: Write, committed: Iterable[CardRow]) -> None:
        for row in committed:
            if write.cards.get(row.card.id) is row:
                del write.cards[row.card.id], self._by_card[row.card.id]

    def with_card(self, card_id: str) -> Write | None:
        return self._by_card.get(card_id)

    def matching(
        self, conversation: str, card_ids: Collection[str], fingerprints: Mapping[str, int]
    ) -> list[Write]:
        """The writes with one of these cards or fingerprints, oldest first.

        Of a fingerprint that the request holds n times, the latest n + 1 replies of n + 1 digests
        tell history all that more would: that there are too many, and whether they differ.
        """
        if not self._writes:
            return []
        found = {self._by_card[card_id] for card_id in card_ids if card_id in self._by_card}
        for fingerprint, times in fingerprints.items():
            for group in ((fingerprint, conversation), (fingerprint, None)):
                for same in islice(reversed(self._alike.get(group, {}).values()), times + 1):
                    found.update(islice(reversed(same), times + 1))
        return sorted(found, key=lambda write: write.number)

    def _forget_end(self, write: Write) -> None:
        self.size -= write.size
        write.size = 0
        if not write.ended:
            return
        for group in _groups(write.ended):
            by_digest = self._alike[group]
            del by_digest[write.ended.digest][write]
            if not by_digest[write.ended.digest]:
                del by_digest[write.ended.digest]
            if not by_digest:
                del self._alike[group]


def _groups(reply: ReplyRow) -> tuple[_Group, _Group]:
    return (reply.fingerprint, reply.conversation), (reply.fingerprint, None)
