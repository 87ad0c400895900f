"""The tables. A change here needs a migration, and `VERSION` names the newest."""

import re
from typing import Any

import sqlalchemy as sa

from toolcards.jsontext import dumps, loads, well_formed

VERSION = "0003"
VERSION_TABLE = "toolcards_version"

_ESCAPED = re.compile("\uffff(.)", re.DOTALL)


def to_column(text: str) -> str:
    """PostgreSQL's text cannot hold NUL, so it is escaped, with the noncharacter U+FFFF."""
    if text.isascii() and "\0" not in text:
        return text
    return well_formed(text).replace("\uffff", "\uffff\uffff").replace("\0", "\uffff0")


class AnyText(sa.TypeDecorator[str]):
    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and to_column(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value and "\uffff" in value:
            return _ESCAPED.sub(lambda match: "\0" if match[1] == "0" else match[1], value)
        return value


class JsonText(sa.TypeDecorator[Any]):
    """JSON kept as text, which preserves key order and takes any string."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else dumps(value).decode()

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else loads(value)


metadata = sa.MetaData()
_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _partial(name: str, where: str, *columns: str, unique: bool = False) -> sa.Index:
    only = sa.text(where)
    return sa.Index(name, *columns, unique=unique, sqlite_where=only, postgresql_where=only)


# A row is a turn, with all the replies in which it was shown. Times are seconds since the epoch.
replies = sa.Table(
    "toolcards_replies",
    metadata,
    sa.Column("seq", _SERIAL, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    # A hash of the caller's keys and user.
    sa.Column("scope", sa.Text, key="tenant", nullable=False),
    sa.Column("user_id", AnyText, nullable=False),
    sa.Column("conversation", AnyText, nullable=False),
    sa.Column("model", AnyText, nullable=False),
    sa.Column("view", sa.Text, nullable=False),
    sa.Column("prompt", AnyText, nullable=False),
    sa.Column("text", AnyText, nullable=False),
    sa.Column("blocks", JsonText),
    sa.Column("context", sa.Text, nullable=False),
    sa.Column("shown", sa.Text, nullable=False),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("usage", JsonText),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("error", AnyText),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("ended_at", sa.Double),
    # The process that is writing the reply. Null once it has ended.
    sa.Column("owner", sa.Text),
    # Empty in a reply of format 0001.
    sa.Column("upstream", AnyText, nullable=False, server_default=""),
    sa.Column("session", AnyText, nullable=False, server_default=""),
    sa.Column("session_origin", sa.Text, nullable=False, server_default=""),
    sa.Column("session_turn", sa.Integer, nullable=False, server_default="0"),
    # A hash of the tenant, the upstream and the session. Null if the turn is in no session.
    sa.Column("session_key", sa.Text),
    sa.Column("handle", JsonText),
    sa.Column("lineage", sa.Text),
    # The ids of the cards whose decisions resume it, if it ended in a pause.
    sa.Column("asked", JsonText),
    sa.Column("showings", JsonText),
    sa.Column("finish_reason", AnyText),
    sa.Column("reasoning", AnyText),
    sa.Column("refusal", AnyText),
    sa.Column("sources", JsonText),
    sa.Column("first_byte_at", sa.Double),
    sa.Column("last_byte_at", sa.Double),
    sa.Column("message_id", AnyText, nullable=False, server_default=""),
    sa.Column("place", sa.Text, nullable=False, server_default=""),
    sa.Column("user_name", AnyText, nullable=False, server_default=""),
    sa.Column("parent", sa.Text),
    # While it waits for an answer: what it keeps of its request, and until when.
    sa.Column("setup", JsonText),
    sa.Column("deadline", sa.Double),
    sa.Column("user_key", AnyText, key="user", nullable=False, server_default=""),
    sa.Index("toolcards_replies_user", "user", "seq"),
    _partial(
        "toolcards_replies_session",
        "session_key IS NOT NULL",
        "session_key",
        "session_turn",
        unique=True,
    ),
    sa.Index("toolcards_replies_fingerprint", "fingerprint", "digest", "conversation", "seq"),
    sa.Index("toolcards_replies_conversation", "conversation", "seq"),
    _partial("toolcards_replies_owner", "owner IS NOT NULL", "owner"),
    _partial("toolcards_replies_place", "state != 'done'", "place"),
    _partial("toolcards_replies_waiting", "state = 'waiting'", "deadline"),
    _partial("toolcards_replies_message", "message_id != ''", "message_id"),
)

cards = sa.Table(
    "toolcards_cards",
    metadata,
    sa.Column("seq", _SERIAL, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("reply_id", sa.Text, nullable=False),
    sa.Column("conversation", AnyText, nullable=False),
    sa.Column("model", AnyText, nullable=False),
    sa.Column("tool_use_id", AnyText),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("anchor", sa.BigInteger, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("name", AnyText, nullable=False),
    sa.Column("call_text", AnyText, nullable=False),
    sa.Column("input", JsonText, nullable=False),
    sa.Column("result", AnyText),
    sa.Column("dialect", sa.Text, nullable=False),
    sa.Column("extra", JsonText),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("duration", sa.Double),
    sa.Column("approval", sa.Text),
    sa.Column("decided_by", AnyText),
    sa.Column("decided_at", sa.Double),
    sa.Column("progress", AnyText),
    sa.Column("parent", sa.Text),
    sa.Column("attachments", JsonText),
    sa.Column("grant_id", sa.Text, key="grant"),
    sa.Column("outcome_known", sa.Integer, nullable=False, server_default="1"),
    sa.Column("ask", JsonText),
    # A card that was allowed with the answer "always" is a grant, until it is revoked.
    sa.Column("answer", sa.Text),
    sa.Column("revoked_at", sa.Double),
    sa.Column("user_key", AnyText, key="user", nullable=False, server_default=""),
    sa.Column("user_name", AnyText, nullable=False, server_default=""),
    sa.Index("toolcards_cards_user", "user", "seq"),
    _partial("toolcards_cards_grants", "answer = 'always'", "conversation"),
    sa.Index("toolcards_cards_reply", "reply_id"),
    sa.Index("toolcards_cards_name", "name", "seq"),
    sa.Index("toolcards_cards_state", "state", "seq"),
    sa.Index("toolcards_cards_conversation", "conversation", "seq"),
    sa.Index("toolcards_cards_model", "model", "seq"),
)

# A row for each request to a model, tasks included. It holds no text, and outlives its turn.
usage = sa.Table(
    "toolcards_usage",
    metadata,
    # Days since the epoch, in UTC.
    sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("user_key", AnyText, key="user", primary_key=True),
    sa.Column("model", AnyText, primary_key=True),
    sa.Column("reply_id", sa.Text, primary_key=True),
    sa.Column("user_name", AnyText, nullable=False),
    sa.Column("turns", sa.Integer, nullable=False),
    sa.Column("calls", sa.Integer, nullable=False),
    sa.Column("input_tokens", sa.BigInteger, nullable=False),
    sa.Column("output_tokens", sa.BigInteger, nullable=False),
    # 1 if the backend reported no tokens, or only a part.
    sa.Column("incomplete", sa.Integer, nullable=False),
    sqlite_with_rowid=False,
)

# The responses that an app can ask for again, and the frames of those that it can rejoin.
responses = sa.Table(
    "toolcards_responses",
    metadata,
    sa.Column("seq", _SERIAL, primary_key=True),
    # A hash of the tenant, the view and the name by which the app asks.
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("reply_id", sa.Text, nullable=False),
    sa.Column("previous", sa.Text),
    sa.Column("document", JsonText),
    # The process that is writing it. Null once it has ended.
    sa.Column("owner", sa.Text),
    sa.Index("toolcards_responses_name", "name", "seq"),
    sa.Index("toolcards_responses_reply", "reply_id"),
)
frames = sa.Table(
    "toolcards_frames",
    metadata,
    sa.Column("response_id", sa.Text, primary_key=True),
    # How many frames came before those in `data`.
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sa.Column("written_at", sa.Double, nullable=False),
    sa.Index("toolcards_frames_written", "written_at"),
)


def literal(text: str) -> sa.ColumnElement[str]:
    """A planner takes a partial index only for a condition whose constant it can see."""
    return sa.literal_column(f"'{text}'")


# Small facts that replicas share, such as learned tool names. One without an expiry stays.
facts = sa.Table(
    "toolcards_facts",
    metadata,
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("name", AnyText, primary_key=True),
    sa.Column("value", JsonText),
    sa.Column("expires_at", sa.Double),
)
