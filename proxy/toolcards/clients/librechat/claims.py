"""Keeping LibreChat's retries away from the backend.

LibreChat repeats a request that fails with 5xx or loses its connection, whatever the response's
headers say, and the backend may have run tools by then. So each turn is claimed, in this process
and in the store, and a repeat is refused with a status that ends the retries.

A side-by-side chat with one model sends the same request twice, and wants two answers. Those two
come together, whereas a retry follows a failure, by a second or more. So a turn has a second claim,
for a twin that comes within a second of the first request and before that has failed.
"""

import time
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

from toolcards.clients.librechat.load import LibreChatRequest
from toolcards.history.memory import hash_of
from toolcards.jsontext import dumps
from toolcards.model.request import NO_RETRY, RequestError
from toolcards.store import facts
from toolcards.store.database import StoreError
from toolcards.store.schema import replies
from toolcards.store.store import Store

T = TypeVar("T")

_KIND = "librechat_turn"
_CLAIM_SECONDS = 3600.0
# Without a message id, Regenerate looks like a retry. Only its speed gives a retry away.
_UNMARKED_SECONDS = 5.0
TWIN_SECONDS = 1.0
# After a claim's key: the key of its twin, and that of the time until which the twin may come.
_TWIN, _DEADLINE = ".twin", ".deadline"
_MOST_IN_MEMORY = 10_000
_SENT = "The backend has already received this message"
_ADVICE = "It was not sent again, because its tools may have run. Regenerate to try again."


class Claim(NamedTuple):
    key: str
    reply_id: str
    # Whether the request has a message id.
    marked: bool
    arrived_at: float

    @classmethod
    def of(cls, request: LibreChatRequest, tenant: str, reply_id: str) -> "Claim":
        """A loop over the user's own tools has one message id, and other messages at each step."""
        messages = dumps(request.body["messages"]).decode()
        key = hash_of(tenant, request.conversation, request.message_id, request.model, messages)
        return cls(key, reply_id, bool(request.message_id), time.time())


class Claims:
    def __init__(self, store: Store) -> None:
        self._store = store
        # The reply that holds each key, and until when. Oldest first.
        self._here: OrderedDict[str, tuple[str, float]] = OrderedDict()
        self._twin_deadlines: OrderedDict[str, float] = OrderedDict()

    async def take(self, claim: Claim) -> Claim:
        """The claim that the request now holds. Raises RequestError for a repeat."""
        if not (holder := await self._take(claim)):
            return claim
        twin = claim._replace(key=claim.key + _TWIN)
        error = await self._error_of(holder)
        may_be_twin = claim.marked and not error and await self._expects_twin(claim)
        if may_be_twin and not await self._take(twin):
            return twin
        # LibreChat shows only the last attempt's error, so a refusal has to tell of the first.
        message = f"{error or _SENT}. {_ADVICE}"
        raise RequestError(409, "already_sent", message, NO_RETRY)

    async def release(self, claim: Claim) -> None:
        """The backend ran nothing, so a retry is welcome."""
        if self._here.pop(claim.key, None):
            self._store.queue.submit(lambda c: facts.release(c, _KIND, claim.key, claim.reply_id))
            first = claim.key.removesuffix(_TWIN)
            if first != claim.key and self._twin_deadlines.get(first) != 0:
                self._set_twin_deadline(first, time.time() + _CLAIM_SECONDS)
            await self._store.queue.flush()

    async def note_failure(self, claim: Claim) -> None:
        if claim.marked:
            self._set_twin_deadline(claim.key.removesuffix(_TWIN), 0)
        else:
            self._remember(claim, _UNMARKED_SECONDS)
            self._store.queue.submit(
                lambda c: facts.put(c, _KIND, claim.key, claim.reply_id, _UNMARKED_SECONDS)
            )
        await self._store.queue.flush()

    async def _take(self, claim: Claim) -> str:
        """The reply that has the claim already, if any. An unmarked request is only checked."""
        holder, expiry = self._here.get(claim.key, ("", 0))
        if expiry < time.monotonic():
            if claim.marked:
                self._remember(claim, _CLAIM_SECONDS)
                _keep(self._twin_deadlines, claim.key, claim.arrived_at + TWIN_SECONDS)
            if holder := await self._take_in_store(claim):
                self._here.pop(claim.key, None)  # it is another replica's, which may yet release it
                self._twin_deadlines.pop(claim.key, None)
        return holder

    async def _expects_twin(self, claim: Claim) -> bool:
        stored = None
        if not self._store.problem:
            with suppress(StoreError):
                stored = await self._store.run(lambda c: facts.get(c, _KIND, claim.key + _DEADLINE))
        here = self._twin_deadlines.get(claim.key)
        if here == 0:  # the first request has failed, whether or not the store knows yet
            return False
        deadline = here if stored is None else stored
        return deadline is not None and claim.arrived_at < deadline

    def _set_twin_deadline(self, key: str, deadline: float) -> None:
        _keep(self._twin_deadlines, key, deadline)
        self._store.queue.submit(
            lambda c: facts.put(c, _KIND, key + _DEADLINE, deadline, _CLAIM_SECONDS)
        )

    def _remember(self, claim: Claim, seconds: float) -> None:
        _keep(self._here, claim.key, (claim.reply_id, time.monotonic() + seconds))

    async def _take_in_store(self, claim: Claim) -> str:
        """The reply that holds the key, or nothing if the key was free."""
        key, reply_id, marked, arrived_at = claim

        def take(connection: sa.Connection) -> str:
            if marked and facts.claim(connection, _KIND, key, reply_id, _CLAIM_SECONDS):
                deadline = arrived_at + TWIN_SECONDS
                facts.put(connection, _KIND, key + _DEADLINE, deadline, _CLAIM_SECONDS)
                return ""
            return facts.get(connection, _KIND, key) or ""

        if not self._store.problem:
            with suppress(StoreError):
                return await self._store.run(take)
        if marked:
            self._store.queue.submit(take)
        return ""

    async def _error_of(self, reply_id: str) -> str:
        query, error = sa.select(replies.c.error).where(replies.c.id == reply_id), None
        if not self._store.problem:
            with suppress(StoreError):
                error = await self._store.run(lambda connection: connection.scalar(query))
        return (error or "").rstrip(". \n")


def _keep(latest: OrderedDict[str, T], key: str, value: T) -> None:
    latest[key] = value
    if len(latest) > _MOST_IN_MEMORY:
        latest.popitem(last=False)
