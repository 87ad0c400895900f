"""The names that the relay lists, and when a card may carry one that LibreChat has not seen.

LibreChat keeps each user's list for twelve hours. A call to a name that is not on it makes
LibreChat list again, but once in ten seconds at most: in between, the card fails as "temporarily
unavailable". So a new name is introduced only if the store has it for whichever replica is asked,
nobody has listed for ten seconds, and no other introduction is under way. When the card's call
arrives, LibreChat has the new list, and every name on it is safe.
"""

import asyncio
import time
from contextlib import suppress

import sqlalchemy as sa

from toolcards.clients.librechat.calls import GENERIC, USUAL_NAMES, listed_name
from toolcards.clients.librechat.relay import Relay
from toolcards.config.model import Config
from toolcards.store import facts
from toolcards.store.database import StoreError
from toolcards.store.store import Store

_NAME = "librechat_name"
_LISTED = "librechat_listing", "recent"
_INTRODUCING = "librechat_listing", "expected"

# LibreChat's ten seconds, and two for replicas whose clocks differ.
QUIET_SECONDS = 12.0
# How long a card may be held back for a list that LibreChat is fetching.
PATIENCE_SECONDS = 2.0
_LEASE_SECONDS = 600.0
MOST_LEARNED = 500
_DAY = 86_400.0
_UNUSED_SECONDS = 90 * _DAY


class Names:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._given = {*USUAL_NAMES, *map(listed_name, config.librechat.tools)}
        self._stored: set[str] = set()
        # When this process last saved each name.
        self._saved: dict[str, float] = {}
        # Until when this process's own introduction keeps others out, which saves asking the store.
        self._taken_until = 0.0

    def learn(self, real_name: str) -> None:
        name, now = listed_name(real_name), time.time()
        if name in self._given or now - self._saved.get(name, 0) < _DAY:
            return
        learned = self._stored | self._saved.keys()
        if name in learned or len(learned) < MOST_LEARNED:
            self._saved[name] = now
            self._store.queue.submit(lambda c: facts.put(c, _NAME, name, True, _UNUSED_SECONDS))

    async def has(self, real_name: str) -> bool:
        """Whether the next listing gives this tool a name of its own."""
        name = listed_name(real_name)
        if name in self._given or name in self._saved:
            return name != GENERIC
        with suppress(StoreError):
            return not self._store.problem and bool(
                await self._store.run(lambda c: facts.get(c, _NAME, name))
            )
        return False

    async def listing(self) -> list[str]:
        """The answer to `tools/list`."""

        def note(connection: sa.Connection) -> None:
            facts.put(connection, *_LISTED, True, QUIET_SECONDS)

        with suppress(StoreError):
            self._stored = await self._store.run(lambda c: facts.names(c, _NAME))
        self._store.queue.submit(note)
        await self._store.queue.flush()
        return sorted(self._given | self._stored | self._saved.keys())

    async def begin_introduction(self, card_id: str, name: str) -> set[str] | None:
        """The names that the next listing is sure to hold, or None if `name` has to wait."""

        def begin(connection: sa.Connection) -> set[str] | None:
            listed = self._given | facts.names(connection, _NAME)
            if name not in listed or facts.get(connection, *_LISTED):
                return None
            return (
                listed if facts.claim(connection, *_INTRODUCING, card_id, _LEASE_SECONDS) else None
            )

        if time.monotonic() < self._taken_until:
            return None
        await self._store.queue.flush()
        with suppress(StoreError):
            if not self._store.problem and (listed := await self._store.run(begin)):
                self._taken_until = time.monotonic() + _LEASE_SECONDS
                return listed
        return None

    async def end_introduction(self, card_id: str) -> bool:
        """Its call has come. Returns whether LibreChat listed for it, or had the name already."""

        def end(connection: sa.Connection) -> bool:
            facts.release(connection, *_INTRODUCING, card_id)
            return bool(facts.get(connection, *_LISTED))

        self._taken_until = 0
        return await self._store.run(end)

    def abandon_introduction(self, card_id: str) -> None:
        """Its call has not come, so LibreChat may yet list for it."""
        self._taken_until = min(self._taken_until, time.monotonic() + QUIET_SECONDS)
        self._store.queue.submit(lambda c: facts.release(c, *_INTRODUCING, card_id, QUIET_SECONDS))


class NameLearner:
    """The names that LibreChat comes to know during one reply."""

    def __init__(self, names: Names, relay: Relay) -> None:
        self._names = names
        self._relay = relay
        self._known: set[str] = set()
        # The card whose introduction may be under way.
        self._card_id = ""
        self._confirming: asyncio.Task[None] | None = None
        self._patient_until = 0.0

    async def allows(self, card_id: str, name: str) -> bool:
        """Whether this card can carry `name`. If so, it must be sent next."""
        if name not in self._known and self._confirming and not self._confirming.done():
            patience = max(0, self._patient_until - time.monotonic())
            await asyncio.wait([self._confirming], timeout=patience)
        if name in self._known or self._card_id:
            return name in self._known
        self._card_id = card_id
        if listed := await self._names.begin_introduction(card_id, name):
            self._patient_until = time.monotonic() + PATIENCE_SECONDS
            self._confirming = asyncio.create_task(self._confirm(name, listed))
        else:
            self._card_id = ""
        return bool(listed)

    def close(self) -> None:
        if self._confirming:
            self._confirming.cancel()
        if self._card_id:
            self._names.abandon_introduction(self._card_id)

    async def _confirm(self, name: str, listed: set[str]) -> None:
        await self._relay.until_asked(self._card_id)
        self._known.add(name)
        with suppress(StoreError):
            if await self._names.end_introduction(self._card_id):
                self._known |= listed
            self._card_id = ""
