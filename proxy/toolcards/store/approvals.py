"""Recording who decided on a call. These statements block, and run on the store's threads."""

import time
from collections.abc import Mapping

import sqlalchemy as sa

from toolcards.model.cards import Decision
from toolcards.store.schema import cards, replies


def decide(connection: sa.Connection, decisions: Mapping[str, Decision], by: str) -> bool:
    """False if any of these cards has been decided before. Of several who try, one succeeds."""
    for card_id, decision in sorted(decisions.items()):
        approval = "denied" if decision == "no" else "allowed"
        if not _set(connection, cards.c.id == card_id, approval, by):
            connection.rollback()
            return False
    return True


def refuse(connection: sa.Connection, reply_id: str, by: str) -> None:
    _set(connection, cards.c.reply_id == reply_id, "denied", by)


def refuse_conversation(connection: sa.Connection, tenant: str, conversation: str, by: str) -> None:
    same = replies.c.conversation == conversation, replies.c.tenant == tenant
    asking = sa.select(replies.c.id).where(*same, replies.c.asked.is_not(None))
    _set(connection, cards.c.reply_id.in_(asking), "denied", by)


def _set(connection: sa.Connection, which: sa.ColumnElement[bool], approval: str, by: str) -> int:
    statement = cards.update().where(which, cards.c.approval == "asked")
    values = {"approval": approval, "decided_by": by, "decided_at": time.time()}
    return connection.execute(statement.values(values)).rowcount
