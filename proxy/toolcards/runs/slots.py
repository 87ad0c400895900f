"""Requests to upstreams that are under way: their cap, their clocks, and cancelling them.

A timer per stream would have to be reset on every chunk. Here a chunk only sets a flag, and one
task looks at all the flags a few times per heartbeat.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

from toolcards.model.events import Failure
from toolcards.model.limits import Limits
from toolcards.model.request import RequestError

T = TypeVar("T")

CLIENT_LEFT = Failure("client_left", "The client left before the reply was complete.")
_SHUTTING_DOWN = Failure("shutting_down", "The proxy shut down before the reply was complete.")
_LAST_FRAMES_SECONDS = 3.0
# A client that is turned away must not keep a descriptor.
_COME_BACK = {"retry-after": "1", "connection": "close"}


class Slot:
    """One place among `limits.open_streams`."""

    __slots__ = (
        "_slots",
        "_timeout",
        "active",
        "cancelled",
        "last_upstream_read",
        "on_tick",
        "turn_id",
    )

    def __init__(self, slots: "Slots", now: float) -> None:
        self.cancelled: Failure | None = None
        # Set on each read from the upstream. The next tick moves `last_upstream_read`.
        self.active = False
        self.last_upstream_read = now
        self.on_tick: Callable[[float], None] | None = None
        # The turn whose row in the store this request has open, if any.
        self.turn_id = ""
        self._slots = slots
        self._timeout: asyncio.Timeout | None = None

    @asynccontextmanager
    async def cancellable(self) -> AsyncIterator[None]:
        """Runs its body until that ends or the slot is cancelled."""
        try:
            async with asyncio.timeout(0 if self.cancelled else None) as self._timeout:
                yield
        except TimeoutError:
            if not self.cancelled:
                raise
        finally:
            self._timeout = None

    async def unless_cancelled(self, waiting: Awaitable[T]) -> T:
        """For a request that has no run. Raises RequestError if the slot is cancelled first."""
        async with self.cancellable():
            return await waiting
        assert self.cancelled
        status = 499 if self.cancelled is CLIENT_LEFT else 503
        raise RequestError(status, self.cancelled.code, self.cancelled.message)

    @property
    def is_open(self) -> bool:
        return self in self._slots.open

    def cancel(self, failure: Failure) -> None:
        if not self.cancelled:
            self.cancelled = failure
            if self._timeout:
                self._timeout.reschedule(0)

    def close(self) -> None:
        self.on_tick = None
        self._slots.open.discard(self)

    def tick(self, now: float, silence_seconds: float) -> None:
        if self.on_tick:
            self.on_tick(now)
        if self.active:
            self.active, self.last_upstream_read = False, now
        elif now - self.last_upstream_read >= silence_seconds:
            message = f"The upstream was silent for {silence_seconds:g} seconds."
            self.cancel(Failure("upstream_silent", message))


class Slots:
    def __init__(self, limits: Limits) -> None:
        self.open: set[Slot] = set()
        self.draining = False
        # Set when the drain's time is up. Whatever holds it must then finish at once.
        self.overdue = asyncio.Event()
        # How many may be open, and what says so.
        self.cap = limits.open_streams, "limits.open_streams"
        self._held = 0
        self._limits = limits

    def __len__(self) -> int:
        return len(self.open)

    def admit(self) -> Slot:
        """The caller must `close` it."""
        if self.draining:
            raise RequestError(503, "shutting_down", "The proxy is stopping.", {"retry-after": "1"})
        most, limit = self.cap
        if len(self.open) >= most:
            message = f"The proxy has as many streams open as {limit} allows ({most})."
            raise RequestError(503, "too_many_streams", message, _COME_BACK)
        slot = Slot(self, asyncio.get_running_loop().time())
        self.open.add(slot)
        return slot

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Keep a drain waiting for work that is no stream."""
        self._held += 1
        try:
            yield
        finally:
            self._held -= 1

    async def run_clock(self) -> None:
        silence_seconds = self._limits.upstream_silence_seconds
        period = min(1, self._limits.heartbeat_seconds / 4, silence_seconds / 4)
        while True:
            await asyncio.sleep(period)
            now = asyncio.get_running_loop().time()
            for slot in self.open:
                slot.tick(now, silence_seconds)

    async def drain(self, hurried: Callable[[], bool]) -> int:
        """Admit no more, give the open ones their time, and return how many had to be cut off."""
        self.draining = True
        await self._wait(self._limits.drain_seconds, hurried)
        self.overdue.set()
        late = list(self.open)
        for slot in late:
            slot.cancel(_SHUTTING_DOWN)
        await self._wait(_LAST_FRAMES_SECONDS, lambda: False)
        return len(late)

    async def _wait(self, seconds: float, hurried: Callable[[], bool]) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while (self.open or self._held) and loop.time() < deadline and not hurried():
            await asyncio.sleep(0.05)
