"""Using a store without a proxy around it."""

import asyncio
from contextlib import asynccontextmanager

from toolcards.model.cards import Card
from toolcards.store.database import open_engine
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.store.store import Store


@asynccontextmanager
async def opened(location, **settings):
    async with Store.open(open_engine(str(location)), 10_000, **settings) as store:
        await asyncio.sleep(0)  # maintenance begins with a write of its own
        await store.queue.flush()
        yield store


def reply_row(reply_id, **fields):
    named = dict.fromkeys(("tenant", "user_id", "conversation", "model", "view", "prompt"), "x")
    return ReplyRow(**{**named, "id": reply_id, "started_at": 1.0, **fields})


def card_row(reply_id, index, result=None):
    card = Card(
        id=f"{reply_id}_{index}",
        tool_use_id=str(index),
        index=index,
        anchor=0,
        state="running" if result is None else "success",
        name="f",
        call="f()",
        input={},
        result=result,
        dialect="mindroom",
    )
    return CardRow(card, reply_id, "x", "x", 1.0)


def finish(store, reply_id, cards=(), **fields):
    row = reply_row(reply_id, **{"state": "done", "fingerprint": reply_id, **fields})
    store.queue.save(reply_id, lambda: row, cards, ended=True)
