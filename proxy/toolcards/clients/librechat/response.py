"""One reply on its way to LibreChat, with the things that take waiting.

A card is left out if its call asks for an approval, it gets its real name where that is safe, and
an error lets the cards' results go first.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from toolcards.clients.librechat import calls
from toolcards.clients.librechat.encoder import RelayEncoder
from toolcards.clients.librechat.holdback import Holdback
from toolcards.clients.librechat.names import NameLearner, Names
from toolcards.clients.librechat.relay import Relay
from toolcards.model.cards import FINAL
from toolcards.model.events import CardUpdate, End, Event, NeverRan, Suspended, TextDelta, TextEnd
from toolcards.protocols.encoder import WAITING, Encoder
from toolcards.protocols.view import View
from toolcards.server.http import Http
from toolcards.server.response import Response

# Together these are shorter than the time that a stopping proxy leaves for its last frames.
COLLECTION_SECONDS = 2.0
SHOWING_SECONDS = 0.5

# Called with the end and whether the backend was reached, ahead of a status other than 200.
BeforeError = Callable[[End, bool], Awaitable[None]]


class ClaimedResponse(Response):
    """Settles its turn's claim ahead of an error's status, which a retry may follow at once."""

    def __init__(
        self,
        http: Http,
        view: View,
        encoder: Encoder,
        heartbeat_seconds: float,
        before_error: BeforeError,
    ) -> None:
        super().__init__(http, view, encoder, heartbeat_seconds)
        self._before_error = before_error

    async def conclude(self, end: End, *, reached: bool) -> None:
        if end.failure and not self.has_stream:
            await self._before_error(end, reached)
        await super().conclude(end, reached=reached)


class RelayResponse(ClaimedResponse):
    encoder: RelayEncoder

    def __init__(
        self,
        http: Http,
        view: View,
        encoder: Encoder,
        heartbeat_seconds: float,
        before_error: BeforeError,
        relay: Relay,
        names: Names,
        *,
        may_ask: bool,
    ) -> None:
        super().__init__(http, view, encoder, heartbeat_seconds, before_error)
        self._relay = relay
        self._names = names
        self._learner = NameLearner(names, relay)
        self._card_ids: list[str] = []
        # From a card whose name LibreChat does not know yet, all events wait here in their order.
        self._delayed: deque[Event] = deque()
        self._sending_delayed = asyncio.Lock()
        self._holdback = Holdback() if may_ask else None
        self._releasing: asyncio.Task[None] | None = None

    def send(self, events: list[Event]) -> bool:
        if self._holdback:
            events = self._holdback.feed(events, time.monotonic())
            if self._holdback.due and not self._releasing:
                self._releasing = asyncio.create_task(self._release_in_time(self._holdback))
        return self._send(events)

    async def _release_in_time(self, holdback: Holdback) -> None:
        while due := holdback.due:
            await asyncio.sleep(due - time.monotonic())
            self._send(holdback.feed([], time.monotonic()))
            await self._send_delayed(hurried=False)
        self._releasing = None

    def send_text(self, event: TextDelta) -> bool:
        must_wait = self._holdback or self._delayed
        return self.send([event]) if must_wait else super().send_text(event)

    def _send(self, events: list[Event]) -> bool:
        ready = []
        for event in events:
            if isinstance(event, CardUpdate) and event.card.runner == "backend":
                self._tell_relay(event)
            if self._delayed or self._unknown_name(event):
                self._delayed.append(event)
            else:
                ready.append(event)
        return super().send(ready) and not self._delayed

    async def drain(self) -> None:
        await self._send_delayed(hurried=False)
        await super().drain()

    async def flush(self, *, hurried: bool) -> None:
        if self._holdback:
            self._send(self._holdback.feed([], math.inf))
        await self._send_delayed(hurried=hurried)
        # This has to go before the reply is stored with the text that it showed.
        if self.encoder.holds_text and not hurried:
            super().send([TextEnd()])

    async def _send_delayed(self, *, hurried: bool) -> None:
        async with self._sending_delayed:
            if self._delayed and self.has_stream:
                await self.open()
            while self._delayed:
                event = self._delayed[0]
                if isinstance(event, CardUpdate) and (name := self._unknown_name(event)):
                    live = self.has_stream and not hurried
                    if live and await self._learner.allows(event.card.id, name):
                        self.encoder.named_card = event.card.id
                super().send([self._delayed.popleft()])

    async def conclude(self, end: End, *, reached: bool) -> None:
        if self._releasing:
            self._releasing.cancel()
        try:
            if end.failure and end.failure.code != "client_left" and self.has_stream:
                await self._let_results_go_first()
            await super().conclude(end, reached=reached)
        finally:
            self._learner.close()
            self._relay.close(self._card_ids)

    def _tell_relay(self, update: CardUpdate) -> None:
        card = update.card
        if update.new:
            self._card_ids.append(card.id)
            self._relay.open(card)
            self._names.learn(card.name)
        if card.state in FINAL or isinstance(update, NeverRan):
            self._relay.settle(card)
        elif isinstance(update, Suspended):
            self._relay.settle(replace(card, result=WAITING))

    def _unknown_name(self, event: Event) -> str:
        """The name under which this event would show a new card, if LibreChat does not know it."""
        if not (isinstance(event, CardUpdate) and event.new and event.card.runner == "backend"):
            return ""
        name = calls.listed_name(event.card.name)
        return name if self.encoder.options.stream and name not in self.encoder.offered else ""

    async def _let_results_go_first(self) -> None:
        """At an error frame LibreChat marks every card whose result it lacks as cancelled."""
        if self._card_ids and self._relay.in_use:
            await self.open()
            with suppress(TimeoutError):
                async with asyncio.timeout(COLLECTION_SECONDS):
                    await self._relay.until_asked(self._card_ids[-1])
            await asyncio.sleep(SHOWING_SECONDS)
