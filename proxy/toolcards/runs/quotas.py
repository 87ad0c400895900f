"""`limits.user_turns` and `limits.user_tokens_per_day`, which all replicas count in the store."""

import math
import time
from functools import partial

import sqlalchemy as sa

from toolcards.jsontext import timestamp
from toolcards.model.limits import Limits
from toolcards.model.request import NO_RETRY, RequestError
from toolcards.runs.slots import Slot
from toolcards.store import usage
from toolcards.store.store import Store
from toolcards.store.writes import DAY

# A turn counts for this long after its last renewal, so that a killed process frees its own.
_LEASE_SECONDS = 15.0


class Quotas:
    def __init__(self, store: Store, limits: Limits) -> None:
        self._store = store
        self._limits = limits
        # The user and token of each turn that counts here.
        self._held: dict[Slot, tuple[str, str]] = {}

    async def check_tokens(self, user: str) -> None:
        """Raises RequestError."""
        if not (most := self._limits.user_tokens_per_day):
            return
        now = time.time()
        day = int(now // DAY)
        await self._store.queue.flush()
        if await self._store.run_or_refuse(partial(usage.tokens_of, user=user, day=day)) >= most:
            ends = (day + 1) * DAY
            message = (
                f"You have used the {most} tokens that limits.user_tokens_per_day allows. "
                f"That ends at midnight UTC, {timestamp(ends)}."
            )
            headers = {"retry-after": str(math.ceil(ends - now)), **NO_RETRY}
            raise RequestError(429, "user_tokens_per_day", message, headers)

    async def admit(self, user: str, token: str, slot: Slot) -> None:
        """Count a turn until its slot is released or closed. Raises RequestError."""
        if not (most := self._limits.user_turns):
            return
        self._release_closed()
        await self._store.queue.flush()
        self._held[slot] = user, token
        begin = partial(usage.begin_turn, user=user, token=token, seconds=_LEASE_SECONDS, most=most)
        try:
            if await self._store.run_or_refuse(begin):
                return
        except BaseException:
            self._release(slot)
            raise
        self._release(slot)
        message = (
            f"You have as many turns under way as limits.user_turns allows ({most}). "
            "That ends when one of them finishes or is stopped."
        )
        raise RequestError(429, "user_turns", message, {"retry-after": "5"})

    async def release(self, slot: Slot) -> None:
        """The user's next request may come at once, and to another replica."""
        if slot in self._held:
            self._release(slot)
            await self._store.queue.flush()

    def renew(self) -> None:
        self._release_closed()
        if held := list(self._held.values()):
            self._store.queue.submit(partial(_renew, held=held))

    def _release(self, slot: Slot) -> None:
        if held := self._held.pop(slot, None):
            self._store.queue.submit(lambda connection: usage.end_turn(connection, *held))

    def _release_closed(self) -> None:
        for slot in [slot for slot in self._held if not slot.is_open]:
            self._release(slot)


def _renew(connection: sa.Connection, held: list[tuple[str, str]]) -> None:
    for user, token in sorted(held):
        usage.begin_turn(connection, user, token, _LEASE_SECONDS)
