"""Requests for approval that wait for an answer.

The store says whether one is still open, so any replica can take the caller's answer. The process
that asked keeps the clock, and what the viewer's admin needs in order to answer without the caller.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from toolcards.backends.backend import Backend
from toolcards.history.approvals import Asked
from toolcards.model.cards import Decision
from toolcards.model.request import NO_RETRY, RequestError
from toolcards.store import approvals
from toolcards.store.database import StoreError
from toolcards.store.rows import ReplyRow
from toolcards.store.store import Store

# Each holds its conversation's history in memory.
_MOST_WAITING = 1000
_CLOSED = (
    "This request for approval is no longer open: it was answered, ran out of time, or its "
    "conversation was edited. Nothing was run for this answer. Send a new message to go on."
)


def closed() -> RequestError:
    return RequestError(409, "approval_closed", _CLOSED, NO_RETRY)


@dataclass
class _Waiting:
    reply: ReplyRow
    backend: Backend
    # Takes the turn up again with no client attached.
    resume: Callable[[dict[str, Decision]], Awaitable[None]]
    timer: asyncio.TimerHandle
    decisions: dict[str, Decision] = field(default_factory=dict)


class Approvals:
    def __init__(self, store: Store, seconds: float) -> None:
        self._store = store
        self._seconds = seconds
        # By the id of the reply that asked, oldest first.
        self._waiting: dict[str, _Waiting] = {}
        self._abandoning: set[asyncio.Task[None]] = set()

    def wait(
        self,
        reply: ReplyRow,
        backend: Backend,
        resume: Callable[[dict[str, Decision]], Awaitable[None]],
    ) -> None:
        if len(self._waiting) >= _MOST_WAITING:
            self._refuse(next(iter(self._waiting)), "time-out")
        timer = asyncio.get_running_loop().call_later(
            self._seconds, self._refuse, reply.id, "time-out"
        )
        self._waiting[reply.id] = _Waiting(reply, backend, resume, timer)

    async def accept(self, asked: Asked, by: str) -> None:
        """Take the answers, which can be done once. Raises RequestError."""
        reply_id = asked.reply.id
        if time.time() - asked.reply.ended_at > self._seconds:
            self._refuse(reply_id, "time-out")
            raise closed()
        try:
            await self._store.queue.flush()
            accepted = await self._store.run(lambda c: approvals.decide(c, asked.decisions, by))
        except StoreError:
            message = "The answer cannot be recorded while the store is failing. Answer again."
            raise RequestError(503, "store_unavailable", message, {"retry-after": "1"}) from None
        if not accepted:
            raise closed()
        self._store.queue.submit(lambda _: None, [reply_id])  # for those who watch that reply
        if waiting := self._waiting.pop(reply_id, None):
            waiting.timer.cancel()

    async def answer_as_admin(self, card_id: str, decision: Decision) -> None:
        """The turn goes on once all that its reply asked is answered. Raises RequestError."""
        for waiting in self._waiting.values():
            asked = waiting.reply.asked or ()
            if card_id in asked:
                waiting.decisions[card_id] = decision
                if len(waiting.decisions) == len(asked):
                    await waiting.resume(waiting.decisions)
                return
        message = "This call does not wait for an answer here. Only the process that asked has it."
        raise RequestError(409, "approval_closed", message)

    async def refuse_conversation(self, tenant: str, conversation: str, by: str) -> None:
        """The conversation goes on without an answer."""
        for reply_id, waiting in list(self._waiting.items()):
            if (waiting.reply.tenant, waiting.reply.conversation) == (tenant, conversation):
                self._refuse(reply_id, by)
        self._store.queue.submit(
            partial(approvals.refuse_conversation, tenant=tenant, conversation=conversation, by=by)
        )
        # In one commit with the reply that comes next, this would refuse what that one asks.
        await self._store.queue.flush()
        await self._until_abandoned()

    async def close(self) -> None:
        for reply_id in list(self._waiting):
            self._refuse(reply_id, "shutdown")
        await self._until_abandoned()

    def _refuse(self, reply_id: str, by: str) -> None:
        self._store.queue.submit(partial(approvals.refuse, reply_id=reply_id, by=by), [reply_id])
        if waiting := self._waiting.pop(reply_id, None):
            waiting.timer.cancel()
            task = asyncio.create_task(waiting.backend.abandon(waiting.reply.handle or {}))
            self._abandoning.add(task)
            task.add_done_callback(self._abandoning.discard)

    async def _until_abandoned(self) -> None:
        if self._abandoning:
            await asyncio.wait(self._abandoning)
