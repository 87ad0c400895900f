"""The responses that an app can ask for again, and their frames. These block."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from toolcards.jsontext import Json
from toolcards.store.schema import frames, responses
from toolcards.store.writes import insert

_ROWS_PER_READ = 16


class Kept(NamedTuple):
    """See the table."""

    id: str
    name: str
    reply_id: str = ""
    previous: str | None = None
    document: Json | None = None
    owner: str | None = None


_KEPT = sa.select(*responses.c[Kept._fields])


def save(connection: sa.Connection, kept: Kept) -> None:
    statement = insert(connection.dialect.name, responses).values(kept._asdict())
    changing = {name: statement.excluded[name] for name in ("document", "owner")}
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=changing))


def newest(connection: sa.Connection, name: str) -> Kept | None:
    query = _KEPT.where(responses.c.name == name).order_by(responses.c.seq.desc()).limit(1)
    return next(map(Kept._make, connection.execute(query)), None)


def owner_of(connection: sa.Connection, response_id: str) -> str | None:
    owner: str | None = connection.scalar(
        sa.select(responses.c.owner).where(responses.c.id == response_id)
    )
    return owner


def documents_up_to(connection: sa.Connection, last: str) -> list[Json]:
    """Oldest first. It begins after any that was pruned."""
    links = sa.select(responses.c.id, responses.c.previous)
    line = links.where(responses.c.id == last).cte(recursive=True)
    line = line.union(links.join(line, responses.c.id == line.c.previous))
    query = sa.select(responses.c.document).where(responses.c.id.in_(sa.select(line.c.id)))
    return list(connection.scalars(query.order_by(responses.c.seq)))


def add_frames(connection: sa.Connection, response_id: str, position: int, data: bytes) -> None:
    row = {"response_id": response_id, "position": position, "written_at": time.time()}
    statement = insert(connection.dialect.name, frames).on_conflict_do_nothing()
    connection.execute(statement, {**row, "data": data})


def frames_from(
    connection: sa.Connection, response_id: str, position: int
) -> Sequence[tuple[int, bytes]]:
    """Some rows, from the last that begins at or before `position`."""
    own = frames.c.response_id == response_id
    first = sa.select(sa.func.max(frames.c.position)).where(own, frames.c.position <= position)
    start = connection.scalar(first) or 0
    query = sa.select(frames.c.position, frames.c.data).where(own, frames.c.position >= start)
    rows = connection.execute(query.order_by(frames.c.position).limit(_ROWS_PER_READ))
    return [(row.position, row.data) for row in rows]
