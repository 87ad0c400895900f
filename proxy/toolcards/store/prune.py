"""Deleting replies in small transactions, so that chats can write and SQLite's log stays small."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from toolcards.store.database import restart_wal, retry_while_locked
from toolcards.store.schema import cards, frames, replies, responses, usage
from toolcards.store.writes import DAY

_REPLIES_PER_QUERY = 200
_BYTES_PER_TRANSACTION = 4 * 1024 * 1024
# Deleting a row also rewrites a page of each index that its neighbours are not in.
_BYTES_PER_ROW = 8192


def matching(
    before: float | None = None, user: str | None = None, conversation: str | None = None
) -> list[sa.ColumnElement[bool]]:
    """Conditions on replies, which all have to hold."""
    conditions = [] if before is None else [replies.c.started_at < before]
    if user is not None:
        conditions.append(sa.or_(replies.c.user == user, replies.c.user_id == user))
    if conversation is not None:
        conditions.append(replies.c.conversation == conversation)
    return conditions


def workspaces_of(engine: sa.Engine, conditions: Sequence[sa.ColumnElement[bool]]) -> set[str]:
    """The names of those that only the matching replies have."""
    has_one = sa.type_coerce(replies.c.handle, sa.Text).contains('"workspace":')
    names: dict[bool, set[str]] = {True: set(), False: set()}
    with engine.connect() as connection:
        query = sa.select(sa.and_(*conditions), replies.c.handle).where(has_one)
        for matches, handle in connection.execute(query.execution_options(yield_per=1000)):
            names[bool(matches)].add(handle.get("workspace", ""))
    return names[True] - names[False]


def delete_usage(engine: sa.Engine, before: float | None, user: str | None) -> None:
    """Whole days only, so that a day's total stays true."""
    conditions = [] if before is None else [usage.c.day < int(before // DAY)]
    conditions += [] if user is None else [usage.c.user == user]
    with engine.begin() as connection:
        connection.execute(usage.delete().where(*conditions))


def delete_replies(
    engine: sa.Engine, conditions: Sequence[sa.ColumnElement[bool]]
) -> tuple[int, int]:
    """Delete replies with their cards, and count both."""
    deleted_replies = deleted_cards = 0
    sqlite = engine.dialect.name == "sqlite"
    for ids in _batches(engine, conditions):
        with engine.begin() as connection:
            if sqlite:
                retry_while_locked(connection, "BEGIN IMMEDIATE")
            of_batch = cards.c.reply_id.in_(ids)
            deleted_cards += connection.execute(cards.delete().where(of_batch)).rowcount
            kept = sa.select(responses.c.id).where(responses.c.reply_id.in_(ids))
            connection.execute(frames.delete().where(frames.c.response_id.in_(kept)))
            connection.execute(responses.delete().where(responses.c.reply_id.in_(ids)))
            connection.execute(replies.delete().where(replies.c.id.in_(ids)))
        deleted_replies += len(ids)
        if sqlite:
            restart_wal(engine)
    return deleted_replies, deleted_cards


def _batches(
    engine: sa.Engine, conditions: Sequence[sa.ColumnElement[bool]]
) -> Iterator[list[str]]:
    of_cards = sa.select(sa.func.sum(_size(cards))).where(cards.c.reply_id == replies.c.id)
    size = _size(replies) + sa.func.coalesce(of_cards.scalar_subquery(), 0)
    query = sa.select(replies.c.seq, replies.c.id, size).where(*conditions).order_by(replies.c.seq)
    last, ids, total = 0, list[str](), 0
    while True:
        with engine.connect() as connection:
            page = query.where(replies.c.seq > last).limit(_REPLIES_PER_QUERY)
            found = connection.execute(page).all()
        if not found:
            break
        last = found[-1].seq
        for _, reply_id, reply_size in found:
            ids.append(reply_id)
            total += reply_size
            if total >= _BYTES_PER_TRANSACTION:
                yield ids
                ids, total = [], 0
    if ids:
        yield ids


def _size(table: sa.Table) -> sa.ColumnElement[Any]:
    texts = (column for column in table.c if isinstance(column.type, sa.TypeDecorator))
    lengths = (sa.func.coalesce(sa.func.length(column), 0) for column in texts)
    return sum(lengths, sa.literal(_BYTES_PER_ROW))
