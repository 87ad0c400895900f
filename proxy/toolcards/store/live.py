"""What is under way at all replicas, as far as the store knows. These block."""

from collections.abc import Collection

import sqlalchemy as sa

from toolcards.store.approvals import IS_GRANT, WAITS
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.store.schema import cards, replies

MOST_LISTED = 200


def running(connection: sa.Connection) -> list[ReplyRow]:
    query = sa.select(replies).where(replies.c.owner.is_not(None)).limit(MOST_LISTED)
    return list(map(ReplyRow.of, connection.execute(query)))


def questions(connection: sa.Connection) -> list[CardRow]:
    waiting = sa.select(replies.c.id).where(WAITS).order_by(replies.c.deadline).limit(MOST_LISTED)
    ids = list(connection.scalars(waiting))
    query = sa.select(cards).where(cards.c.reply_id.in_(ids), cards.c.approval == "asked")
    return list(map(CardRow.of, connection.execute(query.limit(MOST_LISTED))))


def grants(connection: sa.Connection) -> list[CardRow]:
    """Newest first."""
    # By an expression, or a planner would walk all cards in order, and not the grants' index.
    newest = sa.select(cards.c.seq).where(IS_GRANT, cards.c.revoked_at.is_(None))
    found = list(connection.scalars(newest.order_by((cards.c.seq + 0).desc()).limit(MOST_LISTED)))
    query = sa.select(cards).where(cards.c.seq.in_(found)).order_by(cards.c.seq.desc())
    return list(map(CardRow.of, connection.execute(query)))


def turns(connection: sa.Connection, ids: Collection[str]) -> dict[str, ReplyRow]:
    query = sa.select(replies).where(replies.c.id.in_(ids))
    return {row.id: ReplyRow.of(row) for row in connection.execute(query)}
