"""The look-ups that chats and the command line need. They block."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from toolcards.history.memory import Remembered
from toolcards.jsontext import Json
from toolcards.model.cards import Card
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.store.schema import cards, replies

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
_CONTINUING = sa.select(cards).where(
    cards.c.conversation == sa.bindparam("conversation"), cards.c.continues.in_(_IDS)
)
_CARD_IDS_OF = sa.select(cards.c.id).where(cards.c.reply_id.in_(_IDS))
_EXISTING = sa.select(replies.c.id).where(replies.c.id.in_(_IDS))


def _select(
    connection: sa.Connection, query: sa.Executable, ids: Collection[object], **values: str
) -> Iterator[Any]:
    listed = list(ids)
    for at in range(0, len(listed), _MOST_PARAMETERS):
        yield from connection.execute(query, {"ids": listed[at : at + _MOST_PARAMETERS], **values})


def recall(
    connection: sa.Connection,
    tenant: str,
    conversation: str,
    card_ids: Collection[str],
    fingerprints: Mapping[str, int],
    texts: Mapping[str, str] = {},
) -> list[Remembered]:
    """The tenant's replies that have one of these cards or fingerprints, oldest first.

    Of those that share a fingerprint only the latest comes, unless there are just as many as
    `fingerprints` says that the request holds. For a fingerprint that none has, those of the
    conversation come that have its hash in `texts`.
    """
    groups: dict[tuple[str, bool], tuple[int, bool]] = {}
    latest: list[int] = []
    repeated: dict[bool, list[str]] = {True: [], False: []}
    summaries = _select(connection, _ALIKE, fingerprints, conversation=conversation)
    for fingerprint, here, count, varied, seq in summaries:
        groups[fingerprint, bool(here)] = count, bool(varied)
        latest.append(seq)
        if count == fingerprints[fingerprint] > 1:
            repeated[bool(here)].append(fingerprint)
    known = {fingerprint for fingerprint, _ in groups}
    unknown = {shown for one, shown in texts.items() if conversation and one not in known}
    rows = chain(
        _select(connection, _BY_TEXT_HERE, unknown, conversation=conversation),
        _select(connection, _BY_SEQ, latest),
        _select(connection, _BY_CARD, card_ids),
        _select(connection, _BY_FINGERPRINT, repeated[False]),
        _select(connection, _BY_FINGERPRINT_HERE, repeated[True], conversation=conversation),
    )
    by_seq = {row.seq: row for row in rows}
    in_order = (ReplyRow.of(by_seq[seq]) for seq in sorted(by_seq))
    found = [reply for reply in in_order if reply.tenant == tenant]
    by_reply: defaultdict[str, list[Card]] = defaultdict(list)
    # A reply that a crash left open has cards but no digest.
    for row in cards_of(connection, [r.id for r in found if r.digest or not r.fingerprint]):
        by_reply[row.reply_id].append(row.card)
    remembered = [
        reply.remembered(
            by_reply[reply.id],
            *groups.get((reply.fingerprint, reply.conversation == conversation), (1, False)),
        )
        for reply in found
    ]
    resumed = {card.continues for reply in remembered for card in reply.cards}
    return [_with_outcomes(connection, r, resumed) if r.asked else r for r in remembered]


def _with_outcomes(
    connection: sa.Connection, reply: Remembered, resumed: Collection[str | None]
) -> Remembered:
    """The reply after an answer is in no history if the admin gave it, or the client lost it."""
    open_ids = [c.id for c in reply.cards if c.state == "pending" and c.id not in resumed]
    if not open_ids or any(card.approval == "asked" for card in reply.cards):
        return reply
    rows = _select(connection, _CONTINUING, open_ids, conversation=reply.conversation)
    return replace(reply, outcomes={row.continues: CardRow.of(row).card for row in rows})


def cards_of(connection: sa.Connection, reply_ids: Collection[str]) -> Iterator[CardRow]:
    return map(CardRow.of, _select(connection, _CARDS_OF, reply_ids))


def card_ids_of(connection: sa.Connection, reply_ids: Collection[str]) -> set[str]:
    return {card_id for (card_id,) in _select(connection, _CARD_IDS_OF, reply_ids)}


def existing_replies(connection: sa.Connection, reply_ids: Collection[str]) -> set[str]:
    return {reply_id for (reply_id,) in _select(connection, _EXISTING, reply_ids)}


def card_with_reply(connection: sa.Connection, card_id: str) -> tuple[CardRow, ReplyRow] | None:
    card = connection.execute(sa.select(cards).where(cards.c.id == card_id)).first()
    if card is None:
        return None
    reply = connection.execute(sa.select(replies).where(replies.c.id == card.reply_id)).first()
    return (CardRow.of(card), ReplyRow.of(reply)) if reply else None


def owners(connection: sa.Connection) -> Sequence[str]:
    """The processes that have a reply open."""
    query = sa.select(replies.c.owner).where(replies.c.owner.is_not(None)).distinct()
    return connection.scalars(query).all()


def list_cards(
    connection: sa.Connection, conditions: Sequence[sa.ColumnElement[bool]], limit: int | None
) -> Iterator[tuple[CardRow, str, Json | None]]:
    """Cards, newest first, each with its reply's user and token usage."""
    query = (
        sa.select(cards, replies.c.user_id, replies.c.usage)
        .join(replies, replies.c.id == cards.c.reply_id)
        .where(*conditions)
        .order_by(cards.c.seq.desc())
        .limit(limit)
    )
    for row in connection.execute(query.execution_options(yield_per=1000)):
        yield CardRow.of(row), row.user_id, row.usage
