"""Small facts that replicas share. These statements block, and run on the store's threads."""

import time
from typing import Any

import sqlalchemy as sa

from toolcards.store.schema import facts
from toolcards.store.writes import insert


def get(connection: sa.Connection, kind: str, name: str) -> Any:
    """The fact's value, or None if there is none or it has expired."""
    query = sa.select(facts.c.value).where(facts.c.kind == kind, facts.c.name == name, _current())
    return connection.scalar(query)


def names(connection: sa.Connection, kind: str) -> set[str]:
    return set(connection.scalars(sa.select(facts.c.name).where(facts.c.kind == kind, _current())))


def put(connection: sa.Connection, kind: str, name: str, value: object, seconds: float) -> None:
    _write(connection, kind, name, value, seconds, None)


def claim(connection: sa.Connection, kind: str, name: str, value: object, seconds: float) -> bool:
    """Put a fact unless it is there. Of several processes that try at once, one succeeds."""
    return _write(connection, kind, name, value, seconds, ~_current())


def release(
    connection: sa.Connection, kind: str, name: str, value: object, seconds: float = 0
) -> None:
    """Let a fact expire, now or after `seconds`, provided that it still has this value."""
    mine = facts.c.kind == kind, facts.c.name == name, facts.c.value == value
    expiry = time.time() + seconds if seconds else 0
    connection.execute(facts.update().where(*mine).values(expires_at=expiry))


def _current() -> sa.ColumnElement[bool]:
    return sa.or_(facts.c.expires_at.is_(None), facts.c.expires_at > time.time())


def _write(
    connection: sa.Connection,
    kind: str,
    name: str,
    value: object,
    seconds: float,
    replaceable: sa.ColumnElement[bool] | None,
) -> bool:
    fresh = {"value": value, "expires_at": time.time() + seconds}
    statement = insert(connection.dialect.name, facts).values(kind=kind, name=name, **fresh)
    upsert = statement.on_conflict_do_update(
        index_elements=["kind", "name"], set_=fresh, where=replaceable
    )
    # RETURNING needs SQLite 3.35, and RHEL 9 has 3.34.
    return connection.execute(upsert.execution_options(preserve_rowcount=True)).rowcount > 0
