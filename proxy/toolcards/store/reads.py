"""The look-ups that chats and the command line need. They block."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa

from toolcards.history.memory import Turn, Wanted
from toolcards.jsontext import Json
from toolcards.model.cards import Card
from toolcards.store.recent import RecentCards
from toolcards.store.rows import CARD_COLUMNS, CardRow, ReplyRow, card_of
from toolcards.store.schema import cards, literal, replies

_MOST_PARAMETERS = 10_000

_IDS: sa.BindParameter[Any] = sa.bindparam("ids", expanding=True)
_HERE = (replies.c.conversation == sa.bindparam("conversation")).label("here")
# The replies that share a fingerprint, inside and outside the caller's conversation, summed up
# from the index alone, however often "Hello" was said.
_ALIKE = (
    sa.select(
        replies.c.fingerprint,
        _HERE,
        sa.func.count(),
        sa.func.min(replies.c.digest) != sa.func.max(replies.c.digest),
        sa.func.max(replies.c.seq),
    )
    .where(replies.c.fingerprint.in_(_IDS))
    .group_by(replies.c.fingerprint, sa.literal_column("here"))
)
_BY_SEQ = sa.select(replies).where(replies.c.seq.in_(_IDS))
_BY_CARD = sa.select(replies).where(
    replies.c.id.in_(sa.select(cards.c.reply_id).where(cards.c.id.in_(_IDS)))
)
_BY_FINGERPRINT = sa.select(replies).where(replies.c.fingerprint.in_(_IDS))
_BY_FINGERPRINT_HERE = _BY_FINGERPRINT.where(_HERE)
_BY_TEXT_HERE = sa.select(replies).where(_HERE, replies.c.shown.in_(_IDS))
_CARDS_OF = sa.select(cards).where(cards.c.reply_id.in_(_IDS))
_BARE_CARDS_OF = sa.select(cards.c.reply_id, *CARD_COLUMNS).where(cards.c.reply_id.in_(_IDS))
_BY_MESSAGE_HERE = sa.select(replies).where(
    _HERE, replies.c.message_id.in_(_IDS), replies.c.message_id != literal("")
)
_CUT_SHORT = sa.select(replies).where(replies.c.place.in_(_IDS), replies.c.state != literal("done"))
_CARD_IDS_OF = sa.select(cards.c.id).where(cards.c.reply_id.in_(_IDS))
_EXISTING = sa.select(replies.c.id).where(replies.c.id.in_(_IDS))


def _select(
    connection: sa.Connection, query: sa.Executable, ids: Collection[object], **values: str
) -> Iterator[Any]:
    listed = list(ids)
    for at in range(0, len(listed), _MOST_PARAMETERS):
        yield from connection.execute(query, {"ids": listed[at : at + _MOST_PARAMETERS], **values})


def recall(
    connection: sa.Connection, wanted: Wanted, recent: RecentCards | None = None
) -> list[Turn]:
    """The tenant's turns that a request may be showing, oldest first.

    Of those that share a fingerprint only the latest comes, unless there are just as many as the
    request holds. For a fingerprint that none has, those come that have its text or its place.
    """
    conversation, fingerprints = wanted.conversation, wanted.fingerprints
    groups: dict[tuple[str, bool], tuple[int, bool]] = {}
    latest: list[int] = []
    repeated: dict[bool, list[str]] = {True: [], False: []}
    summaries = _select(connection, _ALIKE, fingerprints, conversation=conversation)
    for fingerprint, here, count, varied, seq in summaries:
        groups[fingerprint, bool(here)] = count, bool(varied)
        latest.append(seq)
        if count == fingerprints[fingerprint] > 1:
            repeated[bool(here)].append(fingerprint)
    unknown = fingerprints.keys() - {fingerprint for fingerprint, _ in groups}
    texts = {wanted.texts[one] for one in unknown if conversation}
    named = [wanted.message_id] if wanted.message_id else []
    rows = chain(
        _select(connection, _BY_MESSAGE_HERE, named, conversation=conversation),
        _select(connection, _BY_TEXT_HERE, texts, conversation=conversation),
        _select(connection, _CUT_SHORT, [*wanted.unanswered, *map(wanted.places.get, unknown)]),
        _select(connection, _BY_SEQ, latest),
        _select(connection, _BY_CARD, wanted.card_ids),
        _select(connection, _BY_FINGERPRINT, repeated[False]),
        _select(connection, _BY_FINGERPRINT_HERE, repeated[True], conversation=conversation),
    )
    by_seq = {row.seq: row for row in rows}
    in_order = (ReplyRow.of(by_seq[seq]) for seq in sorted(by_seq))
    found = [reply for reply in in_order if reply.tenant == wanted.tenant]
    by_reply = _cards_by_reply(connection, found, recent)
    return [
        reply.turn(
            by_reply[reply.id],
            *groups.get((reply.fingerprint, reply.conversation == conversation), (1, False)),
        )
        for reply in found
    ]


def _line(tenant: str, last: str) -> sa.CTE:
    links = sa.select(replies.c.id, replies.c.parent).where(replies.c.tenant == tenant)
    line = links.where(replies.c.id == last).cte(recursive=True)
    return line.union(links.join(line, replies.c.id == line.c.parent))


def parents(connection: sa.Connection, tenant: str, last: str) -> dict[str, str | None]:
    """The parent of that turn, and of each that led to it."""
    return {row.id: row.parent for row in connection.execute(sa.select(_line(tenant, last)))}


def path(connection: sa.Connection, tenant: str, last: str) -> list[Turn]:
    """A turn of this tenant, after all that led to it. It begins after any that was pruned."""
    query = sa.select(replies).where(replies.c.id.in_(sa.select(_line(tenant, last).c.id)))
    by_id = {row.id: ReplyRow.of(row) for row in connection.execute(query)}
    found: list[ReplyRow] = []
    while one := by_id.pop((found[-1].parent or "") if found else last, None):
        found.append(one)
    return turns(connection, found[::-1])


def reply(connection: sa.Connection, reply_id: str) -> ReplyRow | None:
    row = connection.execute(sa.select(replies).where(replies.c.id == reply_id)).first()
    return ReplyRow.of(row) if row else None


def turn(connection: sa.Connection, reply_id: str) -> Turn | None:
    row = reply(connection, reply_id)
    return turns(connection, [row])[0] if row else None


def turns(connection: sa.Connection, rows: Sequence[ReplyRow]) -> list[Turn]:
    by_reply = _cards_by_reply(connection, rows)
    return [row.turn(by_reply[row.id]) for row in rows]


def _cards_by_reply(
    connection: sa.Connection, rows: Sequence[ReplyRow], recent: RecentCards | None = None
) -> Mapping[str, Sequence[Card]]:
    # A reply that a crash left open has cards but no digest.
    rows = [row for row in rows if row.digest or not row.fingerprint]
    known = {row.id: kept for row in rows if recent and (kept := recent.get(row))}
    read: dict[str, list[Card]] = {row.id: [] for row in rows if row.id not in known}
    for reply_id, *values in _select(connection, _BARE_CARDS_OF, read):
        read[reply_id].append(card_of(values))
    for row in rows:
        if recent and read.get(row.id):
            recent.put(row, read[row.id])
    return defaultdict[str, Sequence[Card]](tuple, {**known, **read})


def cards_of(
    connection: sa.Connection, reply_ids: Collection[str], dialect: str = ""
) -> Iterator[CardRow]:
    query = _CARDS_OF.where(cards.c.dialect == dialect) if dialect else _CARDS_OF
    return map(CardRow.of, _select(connection, query, reply_ids))


def card_ids_of(connection: sa.Connection, reply_ids: Collection[str]) -> set[str]:
    return {card_id for (card_id,) in _select(connection, _CARD_IDS_OF, reply_ids)}


def existing_replies(connection: sa.Connection, reply_ids: Collection[str]) -> set[str]:
    return {reply_id for (reply_id,) in _select(connection, _EXISTING, reply_ids)}


def card_with_reply(connection: sa.Connection, card_id: str) -> tuple[CardRow, ReplyRow] | None:
    card = connection.execute(sa.select(cards).where(cards.c.id == card_id)).first()
    if card is None:
        return None
    row = reply(connection, card.reply_id)
    return (CardRow.of(card), row) if row else None


def owned_by(connection: sa.Connection, owner: str) -> list[str]:
    return list(connection.scalars(sa.select(replies.c.id).where(replies.c.owner == owner)))


def owners(connection: sa.Connection) -> Sequence[str]:
    """The processes that have a reply open."""
    query = sa.select(replies.c.owner).where(replies.c.owner.is_not(None)).distinct()
    return connection.scalars(query).all()


def list_cards(
    connection: sa.Connection, conditions: Sequence[sa.ColumnElement[bool]], limit: int | None
) -> Iterator[tuple[CardRow, Json | None]]:
    """Cards, newest first, each with its reply's token usage."""
    query = (
        sa.select(cards, replies.c.usage)
        .join(replies, replies.c.id == cards.c.reply_id)
        .where(*conditions)
        .order_by(cards.c.seq.desc())
        .limit(limit)
    )
    for row in connection.execute(query.execution_options(yield_per=1000)):
        yield CardRow.of(row), row.usage
