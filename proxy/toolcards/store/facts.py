"""Small facts that replicas share. These statements block, and run on the store's threads."""

import time
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from toolcards.store.schema import facts
from toolcards.store.writes import Prepared, insert

_CURRENT = sa.or_(facts.c.expires_at.is_(None), facts.c.expires_at > sa.bindparam("now"))
_OF_KIND = facts.c.kind == sa.bindparam("kind"), _CURRENT
_VALUE = sa.select(facts.c.value).where(*_OF_KIND, facts.c.name == sa.bindparam("name"))
_NAMES = sa.select(facts.c.name).where(*_OF_KIND)


def get(connection: sa.Connection, kind: str, name: str) -> Any:
    """The fact's value, or None if there is none or it has expired."""
    return connection.scalar(_VALUE, {"kind": kind, "name": name, "now": time.time()})


def names(connection: sa.Connection, kind: str) -> set[str]:
    return set(connection.scalars(_NAMES, {"kind": kind, "now": time.time()}))


def put(connection: sa.Connection, kind: str, name: str, value: object, seconds: float) -> None:
    _write(connection, kind, name, value, seconds, replaces=True)


def claim(connection: sa.Connection, kind: str, name: str, value: object, seconds: float) -> bool:
    """Put a fact unless it is there. Of several processes that try at once, one succeeds."""
    return _write(connection, kind, name, value, seconds, replaces=False)


def release(
    connection: sa.Connection, kind: str, name: str, value: object, seconds: float = 0
) -> None:
    """Let a fact expire, now or after `seconds`, provided that it still has this value."""
    mine = facts.c.kind == kind, facts.c.name == name, facts.c.value == value
    expiry = time.time() + seconds if seconds else 0
    connection.execute(facts.update().where(*mine).values(expires_at=expiry))


@lru_cache(maxsize=8)
def _upsert(dialect: sa.Dialect, replaces: bool) -> Prepared:
    statement = insert(dialect.name, facts)
    fresh = {key: statement.excluded[key] for key in ("value", "expires_at")}
    upsert = statement.on_conflict_do_update(
        index_elements=["kind", "name"], set_=fresh, where=None if replaces else ~_CURRENT
    )
    return Prepared(dialect, upsert, list(facts.c))


def _write(
    connection: sa.Connection, kind: str, name: str, value: object, seconds: float, replaces: bool
) -> bool:
    now = time.time()
    row = {"kind": kind, "name": name, "value": value, "expires_at": now + seconds, "now": now}
    # RETURNING needs SQLite 3.35, and RHEL 9 has 3.34.
    return _upsert(connection.dialect, replaces).run(connection, [row]) > 0
