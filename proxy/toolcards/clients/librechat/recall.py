"""Looking up the replies that ended in calls to the user's own tools."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

import sqlalchemy as sa

from toolcards.history.memory import Turn
from toolcards.model.cards import Card, is_card_id
from toolcards.store.database import StoreError
from toolcards.store.reads import cards_of
from toolcards.store.rows import ReplyRow
from toolcards.store.schema import cards, replies
from toolcards.store.store import Store

_MOST_IDS = 5000
_MOST_REPLIES = 1000


async def replies_that_called(
    store: Store, tenant: str, conversation: str, call_ids: list[str]
) -> list[Turn]:
    """Newest first. None are found while the store is down."""
    if not store.problem:
        with suppress(StoreError):
            return await store.run(lambda c: _read(c, tenant, conversation, call_ids[-_MOST_IDS:]))
    return []


def _read(
    connection: sa.Connection, tenant: str, conversation: str, call_ids: Collection[str]
) -> list[Turn]:
    # A forked chat has another id, and its cards tell where it came from.
    shown = cards.c.id.in_([one for one in call_ids if is_card_id(one)])
    earlier = connection.scalars(sa.select(cards.c.conversation).where(shown).distinct())
    called = sa.exists().where(cards.c.reply_id == replies.c.id, cards.c.tool_use_id.in_(call_ids))
    query = (
        sa.select(replies)
        .where(replies.c.conversation.in_([conversation, *earlier]), replies.c.tenant == tenant)
        .where(called)
        .order_by(replies.c.seq.desc())
        .limit(_MOST_REPLIES)
    )
    found = list(map(ReplyRow.of, connection.execute(query)))
    by_reply: defaultdict[str, list[Card]] = defaultdict(list)
    for row in cards_of(connection, [reply.id for reply in found]):
        by_reply[row.reply_id].append(row.card)
    return [reply.turn(by_reply[reply.id]) for reply in found]
