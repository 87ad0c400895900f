"""Keeping LibreChat's retries away from the backend.

LibreChat repeats a request that fails with 5xx or loses its connection, whatever the response's
headers say, and the backend may have run tools by then. So each turn is claimed, in this process
and in the store, and a repeat is refused with a status that ends the retries.
"""

import time
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa

from toolcards.clients.librechat.load import LibreChatRequest
from toolcards.history.memory import hash_of
from toolcards.jsontext import dumps
from toolcards.model.request import NO_RETRY, RequestError
from toolcards.store import facts
from toolcards.store.database import StoreError
from toolcards.store.schema import replies
from toolcards.store.store import Store

_KIND = "librechat_turn"
_CLAIM_SECONDS = 3600.0
# Without a message id, Regenerate looks like a retry. Only its speed gives a retry away.
_UNMARKED_SECONDS = 5.0
_MOST_IN_MEMORY = 10_000
_SENT = "The backend has already received this message"
_ADVICE = "It was not sent again, because its tools may have run. Regenerate to try again."


class Claim(NamedTuple):
    key: str
    reply_id: str
    # Whether the request has a message id.
    marked: bool

    @classmethod
    def of(cls, request: LibreChatRequest, tenant: str, reply_id: str) -> "Claim":
        """A loop over the user's own tools has one message id, and other messages at each step."""
        messages = dumps(request.body["messages"]).decode()
        key = hash_of(tenant, request.conversation, request.message_id, request.model, messages)
        return cls(key, reply_id, bool(request.message_id))


class Claims:
    def __init__(self, store: Store) -> None:
        self._store = store
        # The reply that holds each key, and until when. Oldest first.
        self._here: OrderedDict[str, tuple[str, float]] = OrderedDict()

    async def take(self, claim: Claim) -> None:
        """Raises RequestError for a repeat. A request without a message id is only checked."""
        holder, expiry = self._here.get(claim.key, ("", 0))
        if expiry < time.monotonic():
            if claim.marked:
                self._remember(claim, _CLAIM_SECONDS)
            if holder := await self._take_in_store(claim):
                self._here.pop(claim.key, None)  # it is another replica's, which may yet release it
        if holder:
            message = f"{await self._fate_of(holder)}. {_ADVICE}"
            raise RequestError(409, "already_sent", message, NO_RETRY)

    async def release(self, claim: Claim) -> None:
        """The backend ran nothing, so a retry is welcome."""
        if self._here.pop(claim.key, None):
            self._store.queue.submit(lambda c: facts.release(c, _KIND, claim.key, claim.reply_id))
            await self._store.queue.flush()

    async def note_failure(self, claim: Claim) -> None:
        if not claim.marked:
            self._remember(claim, _UNMARKED_SECONDS)
            self._store.queue.submit(
                lambda c: facts.put(c, _KIND, claim.key, claim.reply_id, _UNMARKED_SECONDS)
            )
            await self._store.queue.flush()

    def _remember(self, claim: Claim, seconds: float) -> None:
        self._here[claim.key] = claim.reply_id, time.monotonic() + seconds
        if len(self._here) > _MOST_IN_MEMORY:
            self._here.popitem(last=False)

    async def _take_in_store(self, claim: Claim) -> str:
        """The reply that holds the key, or nothing if the key was free."""
        key, reply_id, marked = claim

        def take(connection: sa.Connection) -> str:
            if marked and facts.claim(connection, _KIND, key, reply_id, _CLAIM_SECONDS):
                return ""
            return facts.get(connection, _KIND, key) or ""

        if not self._store.problem:
            with suppress(StoreError):
                return await self._store.run(take)
        if marked:
            self._store.queue.submit(take)
        return ""

    async def _fate_of(self, reply_id: str) -> str:
        """LibreChat shows only the last attempt's error, so a refusal has to tell of the first."""
        query, error = sa.select(replies.c.error).where(replies.c.id == reply_id), None
        if not self._store.problem:
            with suppress(StoreError):
                error = await self._store.run(lambda connection: connection.scalar(query))
        return (error or _SENT).rstrip(". \n")
