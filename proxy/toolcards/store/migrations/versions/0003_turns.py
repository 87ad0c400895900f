"""A conversation becomes a tree of turns, and a turn stays one row across its pauses.

Users get totals, and responses can be asked for again.
"""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from itertools import islice
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Row = dict[str, Any]

_DAY = 86_400
_PAGE = 1000
_UNANSWERED = "The question was not answered, so its call was not run."
_REFUSED = "The user did not allow this call."
_SAFE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_FROM_RESUMING = (
    *("state", "error", "ended_at", "owner", "finish_reason", "last_byte_at", "asked", "handle"),
    *("session_turn", "context"),
)
_OF_OUTCOME = ("state", "result", "duration", "progress", "attachments", "outcome_known")


def upgrade() -> None:
    for name in ("message_id", "place", "user_name"):
        _add("replies", name, sa.Text(), default="")
    for name in ("parent", "setup"):
        _add("replies", name, sa.Text())
    _add("replies", "deadline", sa.Double())
    for name in ("ask", "answer"):
        _add("cards", name, sa.Text())
    _add("cards", "revoked_at", sa.Double())
    # SQLite 3.34 cannot drop a column, so those that are no longer needed get new jobs.
    op.execute(
        "UPDATE toolcards_replies SET always_allowed = NULL WHERE always_allowed IS NOT NULL"
    )
    op.execute("ALTER TABLE toolcards_replies RENAME COLUMN always_allowed TO showings")
    _name_first_sessions()
    _join_paused_turns()
    op.execute("UPDATE toolcards_cards SET continues = NULL WHERE continues IS NOT NULL")
    op.execute("ALTER TABLE toolcards_cards RENAME COLUMN continues TO grant_id")
    _link_parents()
    _index("replies", "place", ["place"], "state != 'done'")
    _index("replies", "waiting", ["deadline"], "state = 'waiting'")
    _index("replies", "message", ["message_id"], "message_id != ''")
    _index("cards", "grants", ["conversation"], "answer = 'always'")
    _name_users()
    _total_usage()
    _add_responses()


def _add(table: str, name: str, kind: sa.types.TypeEngine[Any], default: str | None = None) -> None:
    column = sa.Column(name, kind, nullable=default is None, server_default=default)
    op.add_column(f"toolcards_{table}", column)


def _index(table: str, name: str, columns: list[str], where: str) -> None:
    table, only = f"toolcards_{table}", sa.text(where)
    op.create_index(f"{table}_{name}", table, columns, sqlite_where=only, postgresql_where=only)


def _run(statement: str, **values: object) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement), values)


def _rows(statement: str, **values: object) -> list[Row]:
    return [dict(row) for row in _run(statement, **values).mappings()]


def _replies(columns: str, where: str = "1 = 1") -> Iterator[Row]:
    query = f"SELECT seq, {columns} FROM toolcards_replies WHERE seq > :last AND {where}"
    last = 0
    while page := _rows(f"{query} ORDER BY seq LIMIT {_PAGE}", last=last):
        yield from page
        last = page[-1]["seq"]


def _update(table: str, seq: int, values: Row) -> None:
    assignments = ", ".join(f"{name} = :{name}" for name in values)
    _run(f"UPDATE toolcards_{table} SET {assignments} WHERE seq = :row", row=seq, **values)


def _hash(*parts: str) -> str:
    framed = "".join(f"{len(part)}:{part}" for part in parts)
    return sha256(framed.encode(errors="surrogatepass")).hexdigest()[:32]


def _name_first_sessions() -> None:
    """Format 0001 ran a whole conversation in one session, which its newest reply can continue."""
    newest = """
        SELECT scope, conversation, MAX(seq) AS seq,
            MAX(CASE WHEN upstream = '' THEN seq END) AS old
        FROM toolcards_replies GROUP BY scope, conversation HAVING MIN(upstream) = ''
    """
    for row in _rows(newest):
        name = row["conversation"]
        name = f"{name if _SAFE_ID.fullmatch(name) else _hash(name)}.{row['scope'][:16]}"
        session = name if row["old"] == row["seq"] else ""
        key = _hash(row["scope"], "", name)
        _update("replies", row["old"], {"session": session, "session_key": key})


def _join_paused_turns() -> None:
    """Format 0002 had a reply for each part of such a turn, and a card in each for an open call."""
    for found in _replies("id", "asked IS NOT NULL"):
        for turn in _rows("SELECT * FROM toolcards_replies WHERE id = :id", id=found["id"]):
            showings = [_showing(turn, turn["shown"], 0)]
            while turn["asked"] and (resuming := _resuming(turn)):
                start = _length(turn["text"])
                _absorb(turn, resuming)
                showings.append(_showing(turn, resuming["shown"], start))
            if turn["asked"]:
                _settle(turn)
            seq = turn.pop("seq")
            _update("replies", seq, {**turn, "showings": json.dumps(showings)})
    for card in _rows("SELECT seq, name, input FROM toolcards_cards WHERE approval IS NOT NULL"):
        # The input is JSON already, and may hold numbers that would not survive reading.
        ask = f'{{"name":{json.dumps(card["name"])},"input":{card["input"]}}}'
        _update("cards", card["seq"], {"ask": ask})


def _cards(reply_id: str) -> list[Row]:
    query = "SELECT * FROM toolcards_cards WHERE reply_id = :id ORDER BY position"
    return _rows(query, id=reply_id)


def _length(text: str) -> int:
    """In a column, U+FFFF and the character after it stand for one."""
    return len(re.sub("\uffff.", "_", text, flags=re.DOTALL))


def _showing(turn: Row, shown: str, start: int) -> Row:
    cards, asked = _cards(turn["id"]), json.loads(turn["asked"] or '[""]')[0]
    left = [
        c["id"] for c in cards if asked and c["state"] == "pending" and c["dialect"] != "client"
    ]
    end = _length(turn["text"])
    extent = {"start": start, "end": end, "cards": len(cards)}
    return {"shown": shown, **extent, "open": left, "asked": asked}


def _resuming(turn: Row) -> Row | None:
    query = """
        SELECT r.* FROM toolcards_replies r WHERE r.id IN (
            SELECT later.reply_id FROM toolcards_cards later
            JOIN toolcards_cards own ON own.id = later.continues
            WHERE own.reply_id = :id AND later.conversation = :conversation
        ) ORDER BY r.seq LIMIT 1
    """
    return next(iter(_rows(query, id=turn["id"], conversation=turn["conversation"])), None)


def _absorb(turn: Row, resuming: Row) -> None:
    own = {card["id"]: card for card in _cards(turn["id"])}
    offset, count, same = _length(turn["text"]), len(own), {}
    for card in _cards(resuming["id"]):
        if first := own.get(card["continues"]):
            same[card["id"]] = first["id"]
            outcome = {name: card[name] for name in (*_OF_OUTCOME, "name", "call_text", "input")}
            if card["approval"] == "asked":
                outcome["approval"] = "asked"
            _update("cards", first["seq"], outcome)
            _run("DELETE FROM toolcards_cards WHERE seq = :seq", seq=card["seq"])
            moved = "UPDATE toolcards_cards SET continues = :new WHERE conversation = :conversation"
            values = {"new": first["id"], "old": card["id"], "conversation": card["conversation"]}
            _run(f"{moved} AND continues = :old", **values)
        else:
            place = {"reply_id": turn["id"], "position": count, "anchor": offset + card["anchor"]}
            parent = same.get(card["parent"], card["parent"])
            _update("cards", card["seq"], {**place, "parent": parent})
            count += 1
    _run("DELETE FROM toolcards_replies WHERE seq = :seq", seq=resuming["seq"])
    blocks = [
        {**kept, "anchor": offset + kept["anchor"], "cards_before": len(own) + kept["cards_before"]}
        for kept in json.loads(resuming["blocks"] or "[]")
    ]
    lists = {"blocks": blocks, "sources": json.loads(resuming["sources"] or "[]")}
    for name, more in lists.items():
        turn[name] = json.dumps(json.loads(turn[name] or "[]") + more)
    for name in ("text", "reasoning", "refusal"):
        if resuming[name]:
            turn[name] = (turn[name] or "") + resuming[name]
    usage = _sum(*(json.loads(one["usage"] or "null") for one in (turn, resuming)))
    turn["usage"] = usage and json.dumps(usage)
    turn.update((name, resuming[name]) for name in _FROM_RESUMING)
    if resuming["asked"]:
        turn["asked"] = json.dumps([same.get(one, one) for one in json.loads(resuming["asked"])])


def _sum(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: _sum(one.get(key), other.get(key)) for key in {**one, **other}}
    if isinstance(one, int) and isinstance(other, int):
        return one + other
    return one if other is None else other


def _settle(turn: Row) -> None:
    """A turn whose last question got no reply still waits, or else has ended there."""
    cards = _cards(turn["id"])
    if any(card["approval"] == "asked" for card in cards):
        turn.update(state="waiting", deadline=turn["ended_at"] + _DAY)
        return
    turn.update(state="interrupted", error=_UNANSWERED)
    for card in cards:
        if card["state"] == "pending" and card["approval"] == "denied":
            _update("cards", card["seq"], {"state": "error", "result": _REFUSED})
        elif card["state"] == "pending" and card["dialect"] != "client":
            _update("cards", card["seq"], {"state": "interrupted"})


def _link_parents() -> None:
    """A lineage ends in the start of the parent's fingerprint. Format 0001 had no branches."""
    earlier = """
        SELECT p.id FROM toolcards_replies p
        WHERE p.conversation = toolcards_replies.conversation AND p.seq < toolcards_replies.seq
            AND p.scope = toolcards_replies.scope AND {}
        ORDER BY p.seq DESC LIMIT 1
    """
    ends_in_it = "toolcards_replies.lineage LIKE '%' || substr(p.fingerprint, 1, 8)"
    links = {
        "lineage IS NULL": "1 = 1",
        "session_origin = 'continued'": "p.session_key = toolcards_replies.session_key",
        "lineage != ''": f"{ends_in_it} AND p.fingerprint != ''",
    }
    for which, link in links.items():
        parent = earlier.format(link)
        _run(f"UPDATE toolcards_replies SET parent = ({parent}) WHERE parent IS NULL AND {which}")


def _name_users() -> None:
    _add("replies", "user_key", sa.Text(), default="")
    for name in ("user_key", "user_name"):
        _add("cards", name, sa.Text(), default="")
    by_key = "CASE WHEN user_id = '' THEN :key || substr(scope, 1, 8)"
    _run(
        f"UPDATE toolcards_replies SET user_key = {by_key} ELSE substr(user_id, 1, 256) END",
        key="key:",
    )
    own = "SELECT user_key FROM toolcards_replies r WHERE r.id = toolcards_cards.reply_id"
    _run(f"UPDATE toolcards_cards SET user_key = COALESCE(({own}), '')")
    for table in ("toolcards_replies", "toolcards_cards"):
        op.create_index(f"{table}_user", table, ["user_key", "seq"])


def _total_usage() -> None:
    table = op.create_table(
        "toolcards_usage",
        sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("user_key", "model", "reply_id")),
        sa.Column("user_name", sa.Text, nullable=False),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("turns", "calls")),
        *(sa.Column(f"{way}_tokens", sa.BigInteger, nullable=False) for way in ("input", "output")),
        sa.Column("incomplete", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    calls = "(SELECT COUNT(*) FROM toolcards_cards WHERE reply_id = toolcards_replies.id) AS calls"
    rows = map(_used, _replies(f"id, started_at, user_key, model, usage, state, {calls}"))
    while page := list(islice(rows, _PAGE)):
        op.get_bind().execute(table.insert(), page)


def _used(reply: Row) -> Row:
    is_first_choice = reply["id"].count("_") < 2
    tokens = json.loads(reply["usage"] or "{}") if is_first_choice else {}
    counts = [tokens.get(f"{name}_tokens") for name in ("prompt", "completion")]
    read, written = (one if type(one) is int and 0 <= one < 2**40 else 0 for one in counts)
    return {
        "day": int(reply["started_at"] // _DAY),
        "user_key": reply["user_key"],
        "model": reply["model"][:256],
        "reply_id": reply["id"],
        "user_name": "",
        "turns": int(is_first_choice),
        "calls": reply["calls"],
        "input_tokens": read,
        "output_tokens": written,
        "incomplete": int(is_first_choice and not (tokens and reply["state"] == "done")),
    }


def _add_responses() -> None:
    op.create_table(
        "toolcards_responses",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("reply_id", sa.Text, nullable=False),
        sa.Column("previous", sa.Text),
        sa.Column("document", sa.Text),
        sa.Column("owner", sa.Text),
    )
    op.create_index("toolcards_responses_name", "toolcards_responses", ["name", "seq"])
    op.create_index("toolcards_responses_reply", "toolcards_responses", ["reply_id"])
    op.create_table(
        "toolcards_frames",
        sa.Column("response_id", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Column("written_at", sa.Double, nullable=False),
    )
    op.create_index("toolcards_frames_written", "toolcards_frames", ["written_at"])
