"""Handing each card's result to the MCP call that waits for it.

The call may come before or after the result, and to any replica. A card of this process is handed
over in memory, so that works while the store is down. Any other is looked up in the store.
"""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from toolcards.clients.librechat.calls import FAILED
from toolcards.clients.librechat.results import Result, write_result
from toolcards.clients.librechat.view import LibreChatView
from toolcards.model.cards import FINAL, Card, is_card_id
from toolcards.store import facts
from toolcards.store.database import StoreError
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.store.store import Store

T = TypeVar("T")

UNKNOWN = FAILED + "There is no such call. These tools only show calls, and run nothing."
_NO_STORE = FAILED + "The result is with another replica, and the store does not answer."
_STOPPED = FAILED + "The proxy stopped while it was waiting for the result."

_ASKED = "librechat_asked"
_KEPT_SECONDS = 60.0
# How long a card of another replica may take to reach the store.
ARRIVAL_SECONDS = 5.0
_OUTAGE_SECONDS = 120.0


@dataclass
class _Slot:
    card: Card
    asked: asyncio.Event = field(default_factory=asyncio.Event)
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Relay:
    def __init__(self, store: Store, overdue: asyncio.Event) -> None:
        """`overdue` is set when a stopping proxy can wait no longer."""
        # Whether any MCP client has come. Until then, nothing need wait for one.
        self.in_use = False
        self._store = store
        self._overdue = overdue
        self._slots: dict[str, _Slot] = {}

    def open(self, card: Card) -> None:
        self._slots[card.id] = _Slot(card)

    def settle(self, card: Card) -> None:
        slot = self._slots[card.id]
        slot.card = card
        slot.settled.set()

    def close(self, card_ids: Sequence[str]) -> None:
        """Their reply is over. Results that nobody has asked for are kept a while longer."""
        unasked = {}
        for card_id in card_ids:
            if slot := self._slots.get(card_id):
                slot.settled.set()
                if slot.asked.is_set():
                    del self._slots[card_id]
                else:
                    unasked[card_id] = slot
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

        async def asked_elsewhere() -> object:
            with suppress(StoreError):
                return await self._store.run(lambda c: facts.get(c, _ASKED, card_id))
            return None

        await _first(self._slots[card_id].asked.wait(), self._store.until(asked_elsewhere, card_id))

    def _forget(self, slots: Mapping[str, _Slot]) -> None:
        """A card that was open at a question may have a new slot by now."""
        for card_id, slot in slots.items():
            if self._slots.get(card_id) is slot:
                del self._slots[card_id]

    async def _stored_result(self, card_id: str) -> Result:
        async def stopped() -> Result:
            await self._overdue.wait()
            return Result(_STOPPED)

        return await _first(self._follow(card_id), stopped())

    async def _follow(self, card_id: str) -> Result:
        clock = asyncio.get_running_loop().time
        answered_at = clock()

        async def arrived() -> str | None:
            found = await self._store.card(card_id)
            return found[1].id if found and _is_relayed(*found) else None

        async def ended() -> Result | None:
            nonlocal answered_at
            found, answered_at = await self._store.card(card_id), clock()
            if found and found[1].state != "open" and found[0].card.state not in FINAL:
                # The card was read before its reply, so it may have changed in between.
                found = await self._store.card(card_id)
            if not found:
                return Result(UNKNOWN)
            is_over = found[0].card.state in FINAL or found[1].state != "open"
            return write_result(found[0].card) if is_over else None

        while clock() - answered_at < _OUTAGE_SECONDS:
            try:
                async with asyncio.timeout(ARRIVAL_SECONDS):
                    reply_id = await self._store.until(arrived)
                told = partial(
                    facts.put, kind=_ASKED, name=card_id, value=True, seconds=_KEPT_SECONDS
                )
                self._store.queue.submit(told, [card_id])
                return await self._store.until(ended, reply_id)
            except TimeoutError:
                if not self._store.problem:
                    return Result(UNKNOWN)
            except StoreError:
                await self._store.until_news()
        return Result(_NO_STORE)


def _is_relayed(row: CardRow, reply: ReplyRow) -> bool:
    return reply.view == LibreChatView.name and row.card.runner == "backend"


async def _first(*waits: Coroutine[object, object, T]) -> T:
    tasks = [asyncio.create_task(wait) for wait in waits]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
