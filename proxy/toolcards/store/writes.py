"""The statements that change a store. They block, and run on the writer's thread or in the CLI."""

from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from toolcards.jsontext import Json
from toolcards.model.cards import Card
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.store.schema import cards, facts, replies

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
    ids = list(connection.scalars(sa.select(replies.c.id).where(owned)))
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
    return ids


def expire_facts(connection: sa.Connection, now: float) -> None:
    connection.execute(facts.delete().where(facts.c.expires_at < now))
