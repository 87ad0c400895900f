"""Sessions, approvals, how a turn went, and what a card carries beside its result."""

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
    for name in ("asked", "always_allowed", "finish_reason", "reasoning", "refusal", "sources"):
        _add("replies", name, sa.Text())
    for name in ("first_byte_at", "last_byte_at"):
        _add("replies", name, sa.Double())
    for name in ("approval", "decided_by", "progress", "parent", "attachments", "continues"):
        _add("cards", name, sa.Text())
    _add("cards", "decided_at", sa.Double())
    _add("cards", "outcome_known", sa.Integer(), default="1")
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
