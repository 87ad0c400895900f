"""The look-ups by which a turn finds its session. They block, and run on the store's threads."""

from typing import Any

import sqlalchemy as sa

from toolcards.jsontext import Json
from toolcards.store.rows import ReplyRow
from toolcards.store.schema import replies
from toolcards.store.writes import insert


def _in_a_session(reply: ReplyRow, selected: sa.Column[str] | sa.Table) -> sa.Select[Any]:
    same = replies.c.conversation == reply.conversation, replies.c.tenant == reply.tenant
    query = sa.select(selected).where(*same, replies.c.session_key.is_not(None))
    return query.order_by(replies.c.seq.desc()).limit(1)


def newest_turn(connection: sa.Connection, reply: ReplyRow) -> ReplyRow | None:
    """The newest turn that ran in a session of the conversation and upstream of `reply`."""
    query = _in_a_session(reply, replies).where(replies.c.upstream == reply.upstream)
    row = connection.execute(query).first()
    return ReplyRow.of(row) if row else None


def has_begun(connection: sa.Connection, reply: ReplyRow) -> bool:
    """Whether that conversation's first session has been used."""
    return connection.scalar(_in_a_session(reply, replies.c.id)) is not None


def take_turn(connection: sa.Connection, reply: ReplyRow) -> bool:
    """Store an open reply, unless another has its number in its session."""
    statement = insert(connection.dialect.name, replies).on_conflict_do_nothing()
    connection.execute(statement, reply.values())
    return connection.scalar(sa.select(replies.c.seq).where(replies.c.id == reply.id)) is not None


def adopt(connection: sa.Connection, reply_id: str, parent: str) -> None:
    connection.execute(replies.update().where(replies.c.id == reply_id).values(parent=parent))


def withdraw(connection: sa.Connection, reply_id: str) -> None:
    connection.execute(replies.delete().where(replies.c.id == reply_id))


def latest_workspaces(connection: sa.Connection, conversation: str) -> dict[str, Json]:
    """By user, the handle of the conversation's newest turn that had a workspace."""
    query = sa.select(replies.c.user, replies.c.handle).where(
        replies.c.conversation == conversation
    )
    rows = connection.execute(query.order_by(replies.c.seq))
    return {user: handle for user, handle in rows if handle and "workspace" in handle}
