"""Deciding on calls that wait for an approval. These statements block, on the store's threads.

An approval is its card's row, which has the call as it was shown. All that a turn asks at one pause
is decided together, since the backend takes the answers together:

    the turn   waiting ── the last answer ──▶ open ── nothing reached the backend ──▶ waiting
                  └────── a refusal without the backend ──▶ interrupted
    its cards  asked, perhaps with an answer that can still change ──▶ allowed | denied

Whoever decides first locks the turn's row, on condition that it waits. So of several who try at
once, at any replicas, each sees what the one before did.
"""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from toolcards.history.memory import Showing
from toolcards.model.answers import scope_of
from toolcards.model.cards import REFUSED, Card, Decision
from toolcards.store import reads, writes
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.store.schema import cards, literal, replies

TIME_OUT = "time-out"
_MOST_EXPIRED = 100
_UNANSWERED = "The question was not answered, so its call was not run."
WAITS = replies.c.state == literal("waiting")
IS_GRANT = sa.and_(cards.c.answer == literal("always"), cards.c.approval == "allowed")


class Decided(NamedTuple):
    """The turn as it now stands, and whether the answers counted."""

    reply: ReplyRow
    cards: Sequence[CardRow]
    counted: bool

    @property
    def resumes(self) -> bool:
        return self.counted and self.reply.state == "open"


def decide(
    connection: sa.Connection,
    reply_id: str,
    answers: Mapping[str, Decision] | None,
    by: str,
    owner: str | None = None,
) -> Decided | None:
    """Record answers by card id. With the last of them, the turn is `owner`'s to resume.

    Without answers, all is refused and the turn ends. Returns None if there is no such turn.
    """
    waits = _lock(connection, reply_id, WAITS)
    if not (reply := reads.reply(connection, reply_id)):
        return None
    rows = before = sorted(reads.cards_of(connection, [reply_id]), key=lambda row: row.card.index)
    now = time.time()
    if waits and now >= (reply.deadline or 0):
        answers, by = None, TIME_OUT
    asked = {row.card.id: row.card for row in rows if row.card.is_asked}
    if not waits or (answers is not None and asked.keys().isdisjoint(answers)):
        return Decided(reply, rows, False)
    if answers is None:
        rows = [_refused(row, by, now, reply.asked or ()) for row in rows]
        reply.state, reply.error, reply.setup = "interrupted", _UNANSWERED, None
    else:
        given = _answered(asked, answers, by)
        if complete := all(card.answer for card in given.values()):
            given = {key: _settled(card) for key, card in given.items()}
            reply.state, reply.owner = "open", owner
        at = now if complete else None
        rows = [
            replace(row, card=given[row.card.id], decided_at=at) if row.card.id in given else row
            for row in rows
        ]
    changed = [row for row, was in zip(rows, before, strict=True) if row is not was]
    writes.save(connection, [reply], changed)
    return Decided(reply, rows, answers is not None)


def _answered(
    asked: Mapping[str, Card], answers: Mapping[str, Decision], by: str
) -> dict[str, Card]:
    given = dict(asked)
    for card_id in asked.keys() & answers.keys():
        answer = answers[card_id]
        if answer == "always" and not scope_of(asked[card_id].ask):
            answer = "yes"
        given[card_id] = replace(asked[card_id], answer=answer, decided_by=by, grant=None)
    grants = {scope_of(card.ask): card.id for card in given.values() if card.answer == "always"}
    for card in given.values():
        if card.grant or not card.answer:
            grant = grants.get(scope_of(card.ask))
            covered = {"answer": grant and "yes", "decided_by": grant and "always", "grant": grant}
            given[card.id] = replace(card, **covered)
    return given


def _settled(card: Card) -> Card:
    return replace(card, approval="denied" if card.answer == "no" else "allowed")


def _refused(row: CardRow, by: str, now: float, asked: Sequence[str]) -> CardRow:
    """A call that was under way, such as a sub-agent's, ends too."""
    card = row.card
    if card.is_asked:
        card = replace(card, approval="denied", answer=None, decided_by=by, grant=None)
        return replace(row, card=replace(card, state="error", result=REFUSED), decided_at=now)
    if card.is_open and card.id not in asked:
        return replace(row, card=replace(card, state="interrupted"))
    return row


def take_back(connection: sa.Connection, reply_id: str, owner: str) -> None:
    """The answers never reached the backend, so the turn waits again."""
    mine = replies.c.id == reply_id, replies.c.state == "open", replies.c.owner == owner
    if connection.execute(
        replies.update().where(*mine).values(state="waiting", owner=None)
    ).rowcount:
        asked = connection.scalar(sa.select(replies.c.asked).where(replies.c.id == reply_id))
        answered = cards.update().where(cards.c.id.in_(asked or ()), cards.c.answer.is_not(None))
        undone = dict.fromkeys(("answer", "decided_by", "decided_at", "grant"))
        connection.execute(answered.values(approval="asked", **undone))


def refuse_all(
    connection: sa.Connection, tenant: str, conversation: str, by: str, before: float
) -> list[ReplyRow]:
    """The conversation has gone on. Returns the turns that this has ended."""
    here = replies.c.conversation == conversation, replies.c.tenant == tenant
    query = sa.select(replies.c.id).where(WAITS, *here, replies.c.started_at < before)
    return _end_all(connection, query, None, by)


def expire(connection: sa.Connection) -> list[ReplyRow]:
    query = sa.select(replies.c.id).where(WAITS, replies.c.deadline <= time.time())
    return _end_all(connection, query.limit(_MOST_EXPIRED), {}, TIME_OUT)


def _end_all(
    connection: sa.Connection, ids: sa.Select[str], answers: Mapping[str, Decision] | None, by: str
) -> list[ReplyRow]:
    found = (decide(connection, one, answers, by) for one in sorted(connection.scalars(ids)))
    return [decided.reply for decided in found if decided and decided.reply.is_unanswered]


def add_showing(
    connection: sa.Connection, reply_id: str, showing: Showing, message_id: str
) -> None:
    """A turn that runs is its run's to write, so it gets none."""
    if _lock(connection, reply_id, replies.c.state != "open"):
        reply = reads.reply(connection, reply_id)
        assert reply
        showings = list(dict.fromkeys([*(reply.showings or ()), showing]))
        values = {"showings": showings, "message_id": message_id or reply.message_id}
        connection.execute(replies.update().where(replies.c.id == reply_id).values(values))


def grants(connection: sa.Connection, reply: ReplyRow) -> list[Card]:
    """The cards whose "always" holds for this reply's user, conversation and upstream."""
    query = (
        sa.select(cards)
        .join(replies, replies.c.id == cards.c.reply_id)
        .where(IS_GRANT, cards.c.revoked_at.is_(None), cards.c.conversation == reply.conversation)
        .where(replies.c.tenant == reply.tenant, replies.c.upstream == reply.upstream)
    )
    return [CardRow.of(row).card for row in connection.execute(query)]


def revoke(connection: sa.Connection, card_id: str) -> bool:
    """False if that card has no grant that holds."""
    holds = cards.c.id == card_id, IS_GRANT, cards.c.revoked_at.is_(None)
    return (
        connection.execute(cards.update().where(*holds).values(revoked_at=time.time())).rowcount > 0
    )


def _lock(connection: sa.Connection, reply_id: str, condition: sa.ColumnElement[bool]) -> bool:
    statement = replies.update().where(replies.c.id == reply_id, condition)
    return connection.execute(statement.values(state=replies.c.state)).rowcount > 0
