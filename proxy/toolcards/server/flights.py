"""Requests to upstreams that are under way: their cap, their clocks, and calling them off.

A timer per stream would have to be reset on every chunk. Here a chunk only sets a flag, and one
task looks at all the flags a few times per heartbeat.
"""

import asyncio
import types
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from toolcards.model.events import Failure
from toolcards.model.limits import Limits
from toolcards.model.request import RequestError
from toolcards.server.http import Http

CLIENT_LEFT = Failure("client_left", "The client left before the reply was complete.")
_SHUTTING_DOWN = Failure("shutting_down", "The proxy shut down before the reply was complete.")
_LAST_WORDS_SECONDS = 3.0


class Flight:
    __slots__ = (
        "_beat",
        "_blocked",
        "_heard_at",
        "_scope",
        "_spoke_at",
        "failure",
        "heard",
        "heartbeat",
        "http",
        "sending",
        "spoke",
    )

    def __init__(self, http: Http, now: float) -> None:
        self.http = http
        # Why it was called off, if it was.
        self.failure: Failure | None = None
        # What to send to a client that has heard nothing for a while. Empty if nothing may be.
        self.heartbeat = b""
        # The upstream said something, the client was told something, and a write to the client
        # has not gone through yet.
        self.heard = self.spoke = self.sending = False
        self._heard_at = self._spoke_at = now
        self._scope: asyncio.Timeout | None = None
        self._beat: asyncio.Future[None] | None = None
        self._blocked: tuple[Generator[Any, None, None], Any] | None = None

    def write(self, data: bytes) -> bool:
        """Send from a callback. False if that takes waiting: then await `finish_write`."""
        http, awaited = self.http, None
        sending = http.send({"type": "http.response.body", "body": data, "more_body": True})
        steps = sending.__await__()
        if not (http.needs_task and http.needs_task()) and (awaited := next(steps, steps)) is steps:
            self.spoke = True
            return True
        self._blocked, self.sending = (steps, awaited), True
        return False

    @types.coroutine
    def finish_write(self) -> Generator[Any, None, None]:
        """Take the write up again where `write` left it."""
        assert self._blocked
        steps, awaited = self._blocked
        if awaited is not None:
            yield awaited
        yield from steps
        self._blocked, self.sending, self.spoke = None, False, True

    @asynccontextmanager
    async def interruptible(self) -> AsyncIterator[None]:
        """Runs its body until that ends or the flight is called off."""
        try:
            async with asyncio.timeout(0 if self.failure else None) as self._scope:
                yield
        except TimeoutError:
            if not self.failure:
                raise
        finally:
            self._scope, self.heartbeat = None, b""
            if self._blocked:
                self._blocked[0].close()
            if self._beat:
                self._beat.cancel()

    def call_off(self, failure: Failure) -> None:
        if not self.failure:
            self.failure = failure
            if self._scope:
                self._scope.reschedule(0)

    async def watch_client(self) -> None:
        while (await self.http.receive())["type"] != "http.disconnect":
            pass
        self.call_off(CLIENT_LEFT)

    def tick(self, now: float, limits: Limits) -> None:
        if self.heard:
            self.heard, self._heard_at = False, now
        elif now - self._heard_at >= limits.upstream_silence_seconds:
            seconds = limits.upstream_silence_seconds
            silent = Failure("upstream_silent", f"The upstream was silent for {seconds:g} seconds.")
            self.call_off(CLIENT_LEFT if self.sending else silent)
        if self.spoke or self.sending or (self._beat and not self._beat.done()):
            self.spoke, self._spoke_at = False, now
        elif self.heartbeat and now - self._spoke_at >= limits.heartbeat_seconds:
            self._spoke_at = now
            message = {"type": "http.response.body", "body": self.heartbeat, "more_body": True}
            self._beat = asyncio.ensure_future(self.http.send(message))


class Flights:
    def __init__(self, limits: Limits) -> None:
        self.draining = False
        # Set when the drain's time is up. Whatever holds it must then finish at once.
        self.overdue = asyncio.Event()
        self._held = 0
        self._limits = limits
        self._open: set[Flight] = set()

    def __len__(self) -> int:
        return len(self._open)

    @contextmanager
    def admit(self, http: Http) -> Iterator[Flight]:
        if self.draining:
            raise RequestError(503, "shutting_down", "The proxy is stopping.", {"retry-after": "1"})
        if len(self._open) >= (most := self._limits.open_streams):
            message = f"The proxy has as many streams open as limits.open_streams allows ({most})."
            raise RequestError(503, "too_many_streams", message, {"retry-after": "1"})
        flight = Flight(http, asyncio.get_running_loop().time())
        self._open.add(flight)
        watcher = asyncio.create_task(flight.watch_client())
        try:
            yield flight
        finally:
            watcher.cancel()
            self._open.discard(flight)

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Keep a drain waiting for work that is no stream."""
        self._held += 1
        try:
            yield
        finally:
            self._held -= 1

    async def keep_time(self) -> None:
        limits = self._limits
        period = min(1, limits.heartbeat_seconds / 4, limits.upstream_silence_seconds / 4)
        while True:
            await asyncio.sleep(period)
            now = asyncio.get_running_loop().time()
            for flight in self._open:
                flight.tick(now, limits)

    async def drain(self, hurried: Callable[[], bool]) -> int:
        """Admit no more, give the open ones their time, and return how many had to be cut off."""
        self.draining = True
        await self._wait(self._limits.drain_seconds, hurried)
        self.overdue.set()
        late = list(self._open)
        for flight in late:
            flight.call_off(_SHUTTING_DOWN)
        await self._wait(_LAST_WORDS_SECONDS, lambda: False)
        return len(late)

    async def _wait(self, seconds: float, hurried: Callable[[], bool]) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while (self._open or self._held) and loop.time() < deadline and not hurried():
            await asyncio.sleep(0.05)
