"""The statements that change a store. They block, and run on the writer's thread or in the CLI."""

from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from toolcards.jsontext import Json, integer
from toolcards.model.cards import Card
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.store.schema import cards, facts, frames, replies, usage

DAY = 86_400
_LONGEST_MODEL = 256
# A larger count is no true one, and could overflow a sum.
_MOST_TOKENS = 2**40
_FIXED = ("id", "tenant", "reply_id", "conversation", "model", "started_at")


def insert(dialect: str, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that can have an ON CONFLICT clause."""
    return postgresql.insert(table) if dialect == "postgresql" else sqlite.insert(table)


class Prepared:
    """Compiled once and handed to the driver. SQLAlchemy would compile an upsert every time."""

    def __init__(
        self, dialect: sa.Dialect, statement: sa.Insert, columns: list[sa.Column[Any]]
    ) -> None:
        compiled = statement.inline().compile(dialect=dialect, column_keys=[c.key for c in columns])
        self._sql = str(compiled)
        self._in_order = itemgetter(*compiled.positiontup) if compiled.positiontup else dict
        self._converters = [
            (column.key, column.type.process_bind_param)
            for column in columns
            if isinstance(column.type, sa.TypeDecorator)
        ]

    def run(self, connection: sa.Connection, rows: list[Json]) -> int:
        """Returns how many rows were written."""
        dialect = connection.dialect
        for row in rows:
            for name, convert in self._converters:
                row[name] = convert(row[name], dialect)
        values, counted = list(map(self._in_order, rows)), {"preserve_rowcount": True}
        return connection.exec_driver_sql(self._sql, values, counted).rowcount


@lru_cache(maxsize=8)
def _upsert(dialect: sa.Dialect, table: sa.Table) -> Prepared:
    columns = [column for column in table.c if column.name not in ("seq", "revoked_at")]
    statement = insert(dialect.name, table)
    changing = {c.key: statement.excluded[c.key] for c in columns if c.key not in _FIXED}
    upsert = statement.on_conflict_do_update(index_elements=["id"], set_=changing)
    return Prepared(dialect, upsert, columns)


def save(
    connection: sa.Connection, reply_rows: Sequence[ReplyRow], card_rows: Sequence[CardRow]
) -> None:
    for table, rows in ((replies, reply_rows), (cards, card_rows)):
        if rows:
            _upsert(connection.dialect, table).run(connection, [row.values() for row in rows])
    if ended := [row for row in reply_rows if row.state != "open"]:
        count(connection, ended)


@lru_cache(maxsize=8)
def _usage_upsert(dialect: sa.Dialect) -> Prepared:
    calls = sa.select(sa.func.count()).where(cards.c.reply_id == sa.bindparam("turn"))
    statement = insert(dialect.name, usage).values(calls=calls.scalar_subquery())
    changing = {c.key: statement.excluded[c.key] for c in usage.c if not c.primary_key}
    upsert = statement.on_conflict_do_update(index_elements=usage.primary_key, set_=changing)
    return Prepared(dialect, upsert, [column for column in usage.c if column.key != "calls"])


def count(connection: sa.Connection, rows: Sequence[ReplyRow], turns: int = 1) -> None:
    """Put what these requests used into the totals, in place of what they had used before."""
    _usage_upsert(connection.dialect).run(connection, [_used(row, turns) for row in rows])


def _used(row: ReplyRow, turns: int) -> Json:
    is_first_choice = row.id.count("_") < 2
    tokens = (row.usage or {}) if is_first_choice else {}
    was_answered = is_first_choice and (row.first_byte_at or row.state == "interrupted")
    return {
        "day": int(row.started_at // DAY),
        "user": row.user,
        "model": row.model[:_LONGEST_MODEL],
        "reply_id": row.id,
        "turn": row.id,
        "user_name": row.user_name,
        "turns": turns * is_first_choice,
        "input_tokens": _tokens(tokens, "prompt_tokens"),
        "output_tokens": _tokens(tokens, "completion_tokens"),
        "incomplete": int(tokens.get("complete") is False if tokens else bool(was_answered)),
    }


def _tokens(counts: Json, key: str) -> int:
    return min(max(integer(counts, key) or 0, 0), _MOST_TOKENS)


def fill_results(connection: sa.Connection, finished: Sequence[Card]) -> None:
    """Record what came of calls that the client ran."""
    statement = cards.update().where(cards.c.id == sa.bindparam("card"), cards.c.state == "pending")
    values = [{"card": card.id, "state": card.state, "result": card.result} for card in finished]
    connection.execute(statement, values)


def close_replies_of(
    connection: sa.Connection, owner: str, among: Sequence[str] | None = None
) -> list[str]:
    """Interrupt what a process has left open for good, and return the replies' ids."""
    owned = sa.and_(replies.c.owner == owner, replies.c.id.in_(among) if among else sa.true())
    rows = list(map(ReplyRow.of, connection.execute(sa.select(replies).where(owned))))
    # An answer may have reached the backend before the store learned that its call was running.
    allowed = sa.and_(cards.c.state == "pending", cards.c.approval == "allowed")
    theirs = cards.update().where(cards.c.reply_id.in_(sa.select(replies.c.id).where(owned)))
    under_way = sa.or_(cards.c.state == "running", allowed)
    connection.execute(theirs.where(under_way).values(state="interrupted"))
    connection.execute(theirs.where(cards.c.approval == "asked").values(approval="denied"))
    why = "The proxy stopped before the reply was complete."
    connection.execute(
        replies.update().where(owned).values(state="interrupted", error=why, owner=None, setup=None)
    )
    for row in rows:
        row.state, row.usage = "interrupted", {**(row.usage or {}), "complete": False}
    if rows:
        count(connection, rows)
    return [row.id for row in rows]


def expire(connection: sa.Connection, now: float) -> None:
    connection.execute(frames.delete().where(frames.c.written_at < now - DAY))
    connection.execute(facts.delete().where(facts.c.expires_at < now))
