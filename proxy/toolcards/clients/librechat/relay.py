"""Handing each card's result to the MCP call that waits for it.

The call may come before or after the result, and to any replica. A card of this process is handed
over in memory, so that works while the store is down. Any other is looked up in the store.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from toolcards.clients.librechat.calls import FAILED
from toolcards.clients.librechat.results import Result, write_result
from toolcards.clients.librechat.view import LibreChatView
from toolcards.model.cards import FINAL, Card, is_card_id
from toolcards.runs.streams import Streams
from toolcards.store import facts
from toolcards.store.database import StoreError
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.store.store import Store

UNKNOWN = FAILED + "There is no such call. These tools only show calls, and run nothing."
_NO_STORE = FAILED + "The result is with another replica, and the store does not answer."
_STOPPED = FAILED + "The proxy stopped while it was waiting for the result."

_ASKED = "librechat_asked"
_KEPT_SECONDS = 60.0
# How long a card of another replica may take to reach the store.
ARRIVAL_SECONDS = 5.0
_OUTAGE_SECONDS = 120.0
# Processes on SQLite do not hear of each other's commits, so the store is also polled.
_FIRST_POLL_SECONDS = 0.02
_LONGEST_POLL_SECONDS = 1.0


@dataclass
class _Slot:
    card: Card
    asked: asyncio.Event = field(default_factory=asyncio.Event)
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Relay:
    def __init__(self, store: Store, streams: Streams) -> None:
        # Whether any MCP client has come. Until then, nothing need wait for one.
        self.in_use = False
        self._store = store
        self._streams = streams
        self._slots: dict[str, _Slot] = {}

    def open(self, card: Card) -> None:
        self._slots[card.id] = _Slot(card)

    def settle(self, card: Card) -> None:
        slot = self._slots[card.id]
        slot.card = card
        slot.settled.set()

    def close(self, card_ids: Sequence[str]) -> None:
        """Their reply is over. Results that nobody has asked for are kept a while longer."""
        unasked = []
        for card_id in card_ids:
            if slot := self._slots.get(card_id):
                slot.settled.set()
                if slot.asked.is_set():
                    del self._slots[card_id]
                else:
                    unasked.append(card_id)
        if unasked:
            asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._forget, unasked)

    async def result(self, card_id: object) -> Result:
        """Wait for what LibreChat is to show on this card."""
        if not isinstance(card_id, str) or not is_card_id(card_id):
            return Result(UNKNOWN)
        if slot := self._slots.get(card_id):
            slot.asked.set()
            await slot.settled.wait()
            return write_result(slot.card)
        return await self._stored_result(card_id)

    async def until_asked(self, card_id: str) -> None:
        """Wait until the call for a card of this process has come, here or to another replica."""
        asked, pause = self._slots[card_id].asked, _FIRST_POLL_SECONDS
        while not await _set_within(asked, pause):
            with suppress(StoreError):
                if await self._store.run(lambda c: facts.get(c, _ASKED, card_id)):
                    return
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)

    def _forget(self, card_ids: Sequence[str]) -> None:
        for card_id in card_ids:
            self._slots.pop(card_id, None)

    async def _stored_result(self, card_id: str) -> Result:
        clock, changed, reply_id = asyncio.get_running_loop().time, asyncio.Event(), ""

        def hear(reply_ids: Sequence[str] | None) -> None:
            if reply_ids is None or reply_id in reply_ids:
                changed.set()

        answered_at = missing_since = clock()
        pause, over = _FIRST_POLL_SECONDS, False
        with self._store.watch(hear):
            while True:
                changed.clear()
                try:
                    found = await self._store.card(card_id)
                except StoreError:
                    missing_since = clock()
                    if clock() - answered_at > _OUTAGE_SECONDS:
                        return Result(_NO_STORE)
                else:
                    answered_at = clock()
                    if found and _is_relayed(*found):
                        card, reply = found[0].card, found[1]
                        if not reply_id:
                            reply_id = reply.id
                            self._store.queue.submit(
                                lambda c: facts.put(c, _ASKED, card_id, True, _KEPT_SECONDS)
                            )
                        if card.state in FINAL or over:
                            return write_result(card)
                        # The card was read before its reply, so it may have changed in between.
                        if over := reply.state != "open":
                            continue
                    elif clock() - missing_since > ARRIVAL_SECONDS:
                        return Result(UNKNOWN)
                if self._streams.overdue.is_set():
                    return Result(_STOPPED)
                await _set_within(changed, pause)
                pause = min(pause * 2, _LONGEST_POLL_SECONDS)


def _is_relayed(row: CardRow, reply: ReplyRow) -> bool:
    return reply.view == LibreChatView.name and row.card.runner == "backend"


async def _set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
