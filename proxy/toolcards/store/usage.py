"""Totals by day, user and model, and the turns that each user has under way. These block."""

from typing import NamedTuple

import sqlalchemy as sa

from toolcards.history.memory import hash_of
from toolcards.store import facts
from toolcards.store.schema import usage

_SUMMED = usage.c["turns", "calls", "input_tokens", "output_tokens", "incomplete"]
_KEY = usage.c["day", "user", "model"]


class Total(NamedTuple):
    day: int
    user: str
    model: str
    user_name: str
    turns: int
    calls: int
    input_tokens: int
    output_tokens: int
    # How many of the requests have tokens that are not counted here.
    incomplete: int


def totals(connection: sa.Connection, first_day: int = 0) -> list[Total]:
    """Oldest first."""
    sums = (sa.cast(sa.func.sum(column), sa.BigInteger) for column in _SUMMED)
    query = sa.select(*_KEY, sa.func.max(usage.c.user_name), *sums).where(usage.c.day >= first_day)
    return list(map(Total._make, connection.execute(query.group_by(*_KEY).order_by(*_KEY))))


def tokens_of(connection: sa.Connection, user: str, day: int) -> int:
    tokens = sa.func.sum(usage.c.input_tokens + usage.c.output_tokens)
    return int(
        connection.scalar(sa.select(tokens).where(usage.c.day == day, usage.c.user == user)) or 0
    )


def _turns_of(user: str) -> str:
    return f"turn of {hash_of(user)}"


def begin_turn(
    connection: sa.Connection, user: str, token: str, seconds: float, most: int | None = None
) -> bool:
    """Count a turn for that long, unless the user would then have more than `most`."""
    # Writing this row first makes all who ask about one user do so in turn.
    facts.put(connection, "turns", user, None, seconds)
    others = facts.names(connection, _turns_of(user)) - {token}
    if is_allowed := most is None or len(others) < most:
        facts.put(connection, _turns_of(user), token, True, seconds)
    return is_allowed


def end_turn(connection: sa.Connection, user: str, token: str) -> None:
    facts.release(connection, _turns_of(user), token, True)
