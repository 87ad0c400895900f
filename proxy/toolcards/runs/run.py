"""One turn of a backend. It has a task of its own, so it does not depend on a client's request."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec.structs import replace

from toolcards.backends.backend import Backend, SessionLostError
from toolcards.backends.scrubber import Scrubber
from toolcards.model.caller import Caller
from toolcards.model.events import End, Event, Failure, TextDelta
from toolcards.model.limits import Limits
from toolcards.protocols.api import Outgoing
from toolcards.runs.bulk import Bulk, is_bulky
from toolcards.runs.policy import Policy
from toolcards.runs.recording import Recording
from toolcards.runs.streams import CLIENT_LEFT, Stream
from toolcards.runs.throttle import ProgressThrottle

log = logging.getLogger("toolcards")

_INTERNAL = Failure("internal_error", "The proxy failed while it was rewriting the reply.")
# The event loop keeps no task alive by itself.
_tasks: set[asyncio.Task[None]] = set()


class Client(Protocol):
    """Whoever reads a run's reply."""

    # The backend's headers that the client should get.
    upstream_headers: Mapping[str, str]

    def send(self, events: list[Event]) -> bool:
        """False means that `drain` must come before any more."""

    async def drain(self) -> None:
        """Wait until the client can take more."""

    async def flush(self, *, hurried: bool) -> None:
        """Encode whatever events are still delayed. This never waits for the client to read."""

    def shown(self, choice: int, text: str) -> str:
        """The text that the client got for a choice whose own text is `text`."""

    def tick(self, now: float) -> None: ...

    async def finish(self, end: End, *, reached: bool, cards: int) -> None:
        """Send the last frames. `reached` is false only if the backend never saw the request."""


class Run:
    """The sink of its backend."""

    def __init__(
        self, stream: Stream, backend: Backend, outgoing: Outgoing, caller: Caller, limits: Limits
    ) -> None:
        # Makes the request to send if the backend has lost the session.
        self.in_new_session: Callable[[], Outgoing] | None = None
        # Events with which the reply opens, once the backend has taken the turn.
        self.opening: list[Event] = []
        self.policy: Policy | None = None
        # Called once a reply that asks for an approval is stored.
        self.on_question: Callable[[], None] | None = None
        self._stream = stream
        self._backend = backend
        self._outgoing = outgoing
        self._caller = caller
        self._limits = limits
        self._throttle = ProgressThrottle()
        self._deadline: asyncio.TimerHandle | None = None
        self._bulk: Bulk | None = None
        self._reached = False
        self._draining = False
        self._end: End | None = None

    def attach(self, client: Client, recording: Recording) -> None:
        """Send the reply from here on to this client and this recording."""
        self._client = client
        self._recording = recording
        self._pipeline = recording.pipeline

    def start(self) -> None:
        self._stream.on_tick = self._tick
        task = asyncio.create_task(self._run())
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)

    def cancel(self, failure: Failure) -> None:
        self._stream.cancel(failure)

    def client_left(self) -> None:
        if self._backend.settings.on_disconnect == "cancel" or not self._reached:
            self.cancel(CLIENT_LEFT)
        elif not self._end:
            seconds = self._limits.finish_seconds
            message = f"The client left, and the turn passed limits.finish_seconds ({seconds:g})."
            failure = Failure("client_left", message)
            self._deadline = asyncio.get_running_loop().call_later(seconds, self.cancel, failure)

    @property
    def cancelled(self) -> Failure | None:
        return self._stream.cancelled

    @property
    def relies_on_session(self) -> bool:
        return self.in_new_session is not None

    def sending(self) -> None:
        self._reached = True

    def accepted(self, headers: Mapping[str, str]) -> None:
        self._client.upstream_headers = headers
        self.in_new_session = None
        if opening := self.opening:
            self.opening = []
            self.send(opening)

    def send(self, events: list[Event]) -> bool:
        self._stream.active = True
        if (
            len(events) == 1
            and type(only := events[0]) is TextDelta
            and not (self._bulk or self.policy)
            and self._pipeline.passes(only)
        ):
            return self._client.send(events)
        if self._bulk and self._bulk.task.done():
            self._end_bulk()
        if self._bulk or is_bulky(events):
            self._bulk = self._bulk or Bulk(self._filter, self._pipeline.feed, self._pass_on)
            self._bulk.waiting.append(events)
            return False
        return self._pass_on(self._pipeline.feed(self._filter(events)))

    async def drain(self) -> None:
        self._draining = True
        try:
            await self._wait_for_bulk()
            await self._client.drain()
        finally:
            self._draining = False

    def _filter(self, events: list[Event]) -> list[Event]:
        return self.policy.filter(events) if self.policy else events

    def _pass_on(self, events: list[Event]) -> bool:
        if len(events) == 1 and type(events[0]) is TextDelta:
            return self._client.send(events)
        if events and isinstance(end := events[-1], End):
            self._end = end
            events.pop()
        return self._deliver(self._throttle.filter(events, self._deliver)) and not self._end

    async def _wait_for_bulk(self) -> None:
        """Cancelling this leaves the work going, since its thread cannot be stopped."""
        if self._bulk:
            await asyncio.wait([self._bulk.task])
            self._end_bulk()

    def _end_bulk(self) -> None:
        bulk, self._bulk = self._bulk, None
        if bulk:
            bulk.task.result()

    def _deliver(self, events: list[Event]) -> bool:
        self._recording.add(events)
        return self._client.send(events)

    def _tick(self, now: float) -> None:
        if self._stream.active and not self._end:
            self._recording.last_byte_at = time.time()
        self._stream.active |= self._draining  # an upstream that is kept waiting is not silent
        self._client.tick(now)

    async def _run(self) -> None:
        recording = self._recording
        try:
            with recording.live():
                end = await self._run_backend()
                await self._client.flush(hurried=bool(self.cancelled))
                await recording.finish(self._stored(end), self._client.shown, self._reached)
            if recording.reply.asked and self.on_question:
                self.on_question()
        except Exception:
            log.exception("Request %s failed inside the proxy.", self._caller.request_id)
            end = End(failure=_INTERNAL)
        try:
            await self._client.finish(end, reached=self._reached, cards=len(recording.cards))
        finally:
            self._stream.close()

    async def _run_backend(self) -> End:
        try:
            try:
                async with self._stream.cancellable():
                    await self._send_requests()
            finally:
                await self._wait_for_bulk()
        except Exception:
            log.exception("Request %s failed inside the proxy.", self._caller.request_id)
        self._throttle.close()
        if self._deadline:
            self._deadline.cancel()
        if self.policy and not self._end:
            self.policy = None
            await self._backend.abandon(self._recording.reply.handle or {})
        if not self._end:
            self.send([End(failure=self.cancelled or _INTERNAL)])
        assert self._end
        failure = self._end.failure
        return replace(self._end, failure=failure and self._backend.scrubber.failure(failure))

    async def _send_requests(self) -> None:
        """A turn is one request, unless its session is lost or the policy answers for the user."""
        try:
            await self._backend.run(self._outgoing, self._caller, self)
        except SessionLostError:
            assert self.in_new_session
            self._outgoing, self.in_new_session = self.in_new_session(), None
            await self._backend.run(self._outgoing, self._caller, self)
        while self.policy:
            await self._wait_for_bulk()
            if not (outgoing := self.policy.resume_request()):
                break
            await self._backend.run(outgoing, self._caller, self)

    def _stored(self, end: End) -> End:
        """The caller may be shown their own key, and the store may not have it."""
        failure = end.failure and Scrubber(self._caller.keys).failure(end.failure)
        return replace(end, failure=failure)
