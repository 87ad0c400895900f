"""Each reply's place in a session of its backend."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Columns with a constant default are added without rewriting a row."""
    for name in ("upstream", "session", "session_origin"):
        _add("replies", name, sa.Text(), default="")
    _add("replies", "session_turn", sa.Integer(), default="0")
    for name in ("session_key", "handle", "lineage"):
        _add("replies", name, sa.Text())
    in_a_session = sa.text("session_key IS NOT NULL")
    op.create_index(
        "toolcards_replies_session",
        "toolcards_replies",
        ["session_key", "session_turn"],
        unique=True,
        sqlite_where=in_a_session,
        postgresql_where=in_a_session,
    )


def _add(
    table: str, name: str, kind: sa.Text | sa.Integer | sa.Double[float], default: str | None = None
) -> None:
    column = sa.Column(name, kind, nullable=default is None, server_default=default)
    op.add_column(f"toolcards_{table}", column)
