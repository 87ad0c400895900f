"""One reply's stream on its way to LibreChat, with the two things that take waiting.

A card gets its real name where that is safe, and an error lets the cards' results go first.
"""

import asyncio
from contextlib import suppress

from starlette.types import Message, Send

from toolcards.clients.librechat.encoder import RelayWriter
from toolcards.clients.librechat.names import Introductions, Names
from toolcards.clients.librechat.relay import Relay
from toolcards.model.cards import Card
from toolcards.runs.pipeline import Pipeline

# Together these are shorter than the time that a stopping proxy leaves for last words.
COLLECTION_SECONDS = 2.0
SHOWING_SECONDS = 0.5


class RelayStream:
    """Stands in for the request's ASGI `send`."""

    def __init__(
        self, send: Send, pipeline: Pipeline, writer: RelayWriter, relay: Relay, names: Names
    ) -> None:
        self._send = send
        self._pipeline = pipeline
        self._unnamed = writer.unnamed
        self._relay = relay
        self._names = names
        self._introductions = Introductions(names, relay)
        self._card_ids: list[str] = []
        # A write that is called off comes again at the reply's end, and must not repeat its start.
        self._sent = 0
        writer.opened, writer.settled = self._opened, relay.settle

    async def __call__(self, message: Message) -> None:
        if self.may_wait() and (body := message.get("body")):
            await self._name_cards(body)
            if not message.get("more_body"):
                await self._let_results_go_first(body)
            message = {**message, "body": body[self._sent :]}
        await self._send(message)
        self._sent = 0

    def may_wait(self) -> bool:
        return bool(self._unnamed or self._sent or self._pipeline.end)

    def close(self) -> None:
        self._introductions.close()
        self._relay.close(self._card_ids)

    def _opened(self, card: Card) -> None:
        self._card_ids.append(card.id)
        self._relay.open(card)
        self._names.learn(card.name)

    async def _name_cards(self, body: bytes) -> None:
        while self._unnamed and (at := body.find(self._unnamed[0].frame, self._sent)) >= 0:
            card = self._unnamed.pop(0)
            await self._write(body[self._sent : at], at)
            named = await self._introductions.allows(card.card_id, card.tool)
            await self._write(card.named_frame if named else card.frame, at + len(card.frame))

    async def _let_results_go_first(self, body: bytes) -> None:
        """At an error frame LibreChat marks every card whose result it lacks as cancelled."""
        end, closing = self._pipeline.end, self._pipeline.closing
        failed = end and end.failure and end.failure.code != "client_left"
        if failed and self._card_ids and self._relay.in_use and body.endswith(closing):
            await self._write(body[self._sent : -len(closing)], len(body) - len(closing))
            with suppress(TimeoutError):
                async with asyncio.timeout(COLLECTION_SECONDS):
                    await self._relay.until_asked(self._card_ids[-1])
            await asyncio.sleep(SHOWING_SECONDS)

    async def _write(self, piece: bytes, sent: int) -> None:
        await self._send({"type": "http.response.body", "body": piece, "more_body": True})
        self._sent = sent
