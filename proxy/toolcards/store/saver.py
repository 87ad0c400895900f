"""Saving only what has changed, so that a reply's writes grow in step with its size.

A card is written once in each state. The text is one column, which can only be written whole, so a
long one is paid for in instalments: each commit earns a page, and growth earns four times its
length. The stored text of an open reply thus lacks at most a fifth of what preceded its last card.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from toolcards.store import reads, writes
from toolcards.store.backlog import Job
from toolcards.store.rows import CardRow, ReplyRow

_CHARS_PER_COMMIT = 4096
_CHARS_PER_NEW_CHAR = 4


class Snapshot(NamedTuple):
    """A write as the committer's thread gets it."""

    reply_ids: Sequence[str]
    reply: ReplyRow | None
    cards: Sequence[CardRow]
    ended: bool
    job: Job | None


@dataclass(slots=True)
class _Stored:
    """What the database has of an open reply."""

    without_text: ReplyRow
    text_length: int
    commits_since: int = 0
    cards: dict[str, CardRow] = field(default_factory=dict)

    def suffices(self, reply: ReplyRow) -> bool:
        growth = len(reply.text) - self.text_length
        earned = (self.commits_since + 1) * _CHARS_PER_COMMIT + growth * _CHARS_PER_NEW_CHAR
        due = growth != 0 and earned >= self.text_length
        return not due and replace(reply, text="") == self.without_text


class Saver:
    def __init__(self) -> None:
        self._open: dict[str, _Stored] = {}

    def save(self, connection: sa.Connection, batch: Sequence[Snapshot]) -> set[str]:
        """Returns the ids of the replies whose own row was left as it is."""
        replies: dict[str, ReplyRow] = {}
        cards: list[CardRow] = []
        # What need not be written, unless it was pruned or the file replaced meanwhile.
        same_replies: set[str] = set()
        same_cards: dict[str, list[CardRow]] = {}
        for snapshot in batch:
            if not (reply := snapshot.reply):
                continue
            replies[reply.id] = reply
            stored = self._open.get(reply.id)
            if stored and not snapshot.ended and stored.suffices(reply):
                same_replies.add(reply.id)
            for row in snapshot.cards:
                if stored and stored.cards.get(row.card.id) == row:
                    same_cards.setdefault(reply.id, []).append(row)
                else:
                    cards.append(row)
        same_replies = reads.existing_replies(connection, same_replies)
        present = reads.card_ids_of(connection, same_cards)
        cards += (row for rows in same_cards.values() for row in rows if row.card.id not in present)
        writes.save(connection, [r for r in replies.values() if r.id not in same_replies], cards)
        return same_replies

    def note_committed(self, batch: Sequence[Snapshot], same_replies: set[str]) -> None:
        for snapshot in batch:
            if not (reply := snapshot.reply):
                continue
            if snapshot.ended:
                self.forget(reply.id)
                continue
            stored = self._open.get(reply.id)
            if stored and reply.id in same_replies:
                stored.commits_since += 1
            else:
                cards = stored.cards if stored else {}
                stored = _Stored(replace(reply, text=""), len(reply.text), cards=cards)
                self._open[reply.id] = stored
            stored.cards.update((row.card.id, row) for row in snapshot.cards)

    def forget(self, reply_id: str) -> None:
        self._open.pop(reply_id, None)
