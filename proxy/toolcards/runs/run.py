"""A turn's task, from its start or its answer up to its end or its next question."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from toolcards.backends.backend import Backend, SessionLostError
from toolcards.backends.scrubber import Scrubber
from toolcards.history.memory import Turn
from toolcards.model.caller import Caller
from toolcards.model.cards import Decision
from toolcards.model.events import (
    CallsLost,
    End,
    Event,
    Failure,
    Original,
    Start,
    StreamOpened,
    TextDelta,
)
from toolcards.model.limits import Limits
from toolcards.model.session import Session
from toolcards.protocols.api import Outgoing
from toolcards.runs.bulk import LARGE_CHARS, Bulk, is_bulky
from toolcards.runs.log import RunLog
from toolcards.runs.policy import Policy
from toolcards.runs.recording import Recording, may_have_run
from toolcards.runs.slots import CLIENT_LEFT, Slot
from toolcards.runs.throttle import ProgressThrottle

log = logging.getLogger("toolcards")

_INTERNAL = Failure("internal_error", "The proxy failed while it was rewriting the reply.")


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    slot: Slot
    backend: Backend
    caller: Caller
    recording: Recording
    outgoing: Outgoing
    # How many changes its history needed.
    repairs: int
    # What the reply opens with, before the backend's own words.
    lead: Sequence[Event] = ()
    # Makes the request to send if the backend has lost the session.
    in_new_session: Callable[[], Awaitable[tuple[Session, Outgoing]]] | None = None
    # Makes the request that gives decisions to the backend. None if it never asks.
    with_decisions: Callable[[Turn, dict[str, Decision]], Outgoing] | None = None


class Run:
    """The sink of its backend."""

    def __init__(self, spec: RunSpec, limits: Limits) -> None:
        self.log = RunLog()
        self.recording = spec.recording
        self.repairs = spec.repairs
        self._slot = spec.slot
        self._backend = spec.backend
        self._caller = spec.caller
        self._outgoing = spec.outgoing
        self._lead = list(spec.lead)
        self._in_new_session = spec.in_new_session
        self._with_decisions = spec.with_decisions
        self._limits = limits
        self._pipeline = spec.recording.pipeline
        self._policy = Policy(spec.backend.settings.permissions, self._pipeline.ledger)
        self._throttle = ProgressThrottle()
        self._deadline: asyncio.TimerHandle | None = None
        self._bulk: Bulk | None = None
        self._reached = self._accepted = self._taken = self._draining = False
        # Whether the reply has begun, and nothing waits that text would have to follow.
        self._flows = False
        self._end: End | None = None

    async def run(self) -> None:
        """Run the backend and store what it did. `close` comes next."""
        self._slot.on_tick = self._tick
        try:
            end = await self._run_backend()
            for subscriber in self.log.subscribers:
                await subscriber.flush(hurried=bool(self.cancelled))
            # The caller may be shown their own key, and the store may not have it.
            failure = end.failure and Scrubber(self._caller.keys).failure(end.failure)
            await self.recording.finish(replace(end, failure=failure), self.log.shown, self._taken)
        except Exception:
            log.exception("Request %s failed inside the proxy.", self._caller.request_id)
            end = End(failure=_INTERNAL)
        self._end = end

    async def close(self) -> None:
        assert self._end
        cards = len(self.recording.cards)
        try:
            for subscriber in self.log.subscribers:
                await subscriber.finish(self._end, reached=self._reached, cards=cards)
        finally:
            self._slot.close()

    def cancel(self, failure: Failure) -> None:
        self._slot.cancel(failure)

    def unattended(self) -> None:
        """Whoever asked for the turn has gone."""
        if self._backend.settings.on_disconnect == "cancel" or not self._reached:
            self.cancel(CLIENT_LEFT)
        else:
            self.limit_time()

    def limit_time(self) -> None:
        if not (self._end or self._deadline):
            seconds = self._limits.finish_seconds
            message = (
                f"With no client attached, the turn passed limits.finish_seconds ({seconds:g})."
            )
            failure = Failure("client_left", message)
            self._deadline = asyncio.get_running_loop().call_later(seconds, self.cancel, failure)

    @property
    def cancelled(self) -> Failure | None:
        return self._slot.cancelled

    @property
    def relies_on_session(self) -> bool:
        return self._in_new_session is not None

    def sending(self) -> None:
        self._reached = True

    def accepted(self, headers: Mapping[str, str]) -> None:
        self._in_new_session, self._accepted = None, True
        for subscriber in self.log.subscribers:
            subscriber.accepted(headers)

    def send(self, events: list[Event]) -> bool:
        self._slot.active = True
        if self._flows and len(events) == 1:
            only = events[0]
            if type(only) is TextDelta and len(only.text) <= LARGE_CHARS:
                changed = self._pipeline.feed_text(only)
                return self.log.append_text(only) if changed is None else self._pass_on(changed)
        if not self._taken:
            self._take(events)
        is_ready = self._feed(self._policy.hold(events) if self._with_decisions else events)
        waits = self._bulk or self._lead or self._policy.held
        self._flows = self._taken and bool(self.recording.reply.first_byte_at) and not waits
        return is_ready

    async def drain(self) -> None:
        self._draining = True
        try:
            await self._wait_for_bulk()
            for subscriber in self.log.subscribers:
                await subscriber.drain()
        finally:
            self._draining = False

    def _take(self, events: list[Event]) -> None:
        """Once the backend has the request, or may have, an answer is spent."""
        calls_lost = any(type(event) is CallsLost for event in events)
        ended = events and isinstance(end := events[-1], End) and may_have_run(end)
        if self._accepted or calls_lost or (self._reached and ended):
            self._taken, calls_lost = True, calls_lost or self._outgoing.loses_calls
            self._lead += self.recording.take_up(calls_lost=calls_lost)
            if calls_lost:
                self._policy.allow_again()

    def _feed(self, events: list[Event]) -> bool:
        if self._bulk and self._bulk.task.done():
            self._end_bulk()
        if self._bulk or is_bulky(events):
            self._bulk = self._bulk or Bulk(self._pipeline.feed, self._pass_on)
            self._bulk.waiting.append(events)
            return False
        return self._pass_on(self._pipeline.feed(events))

    def _pass_on(self, events: list[Event]) -> bool:
        if events and isinstance(end := events[-1], End):
            self._end = end
            events.pop()
        return self._deliver(self._throttle.filter(events, self._deliver)) and not self._end

    def _deliver(self, events: list[Event]) -> bool:
        self.recording.add(events)
        if self._lead and (
            self._end is not None or any(type(e) is not StreamOpened for e in events)
        ):
            events = self._with_lead(events)
        return self.log.append(events)

    def _with_lead(self, events: list[Event]) -> list[Event]:
        """A reply that fails before it has begun keeps its status, and has no lead."""
        lead, self._lead = self._lead, []
        if not events and self._end and self._end.failure:
            return events
        self.recording.note_lead(lead)
        heads = (StreamOpened, Start, Original)
        at = next((at for at, e in enumerate(events) if type(e) not in heads), len(events))
        return [*events[:at], *lead, *events[at:]]

    async def _wait_for_bulk(self) -> None:
        """Cancelling this leaves the work going, since its thread cannot be stopped."""
        if self._bulk:
            await asyncio.wait([self._bulk.task])
            self._end_bulk()

    def _end_bulk(self) -> None:
        bulk, self._bulk = self._bulk, None
        if bulk:
            bulk.task.result()

    def _tick(self, now: float) -> None:
        if self._slot.active and not self._end:
            self.recording.heard()
        self._slot.active |= self._draining  # an upstream that is kept waiting is not silent
        for subscriber in self.log.subscribers:
            subscriber.tick(now)

    async def _run_backend(self) -> End:
        try:
            try:
                async with self._slot.cancellable():
                    await self._send_requests()
            finally:
                await self._wait_for_bulk()
        except Exception:
            log.exception("Request %s failed inside the proxy.", self._caller.request_id)
        self._throttle.close()
        if self._deadline:
            self._deadline.cancel()
        if not self._end:
            ending: list[Event] = [End(failure=self.cancelled or _INTERNAL)]
            if not self._taken:
                self._take(ending)
            held = [event for event in self._policy.held if type(event) is not End]
            self._pass_on(self._pipeline.feed([*held, *ending]))
            if self._taken:
                await self._backend.abandon(self.recording.reply.handle or {})
        assert self._end
        failure = self._end.failure
        return replace(self._end, failure=failure and self._backend.scrubber.failure(failure))

    async def _send_requests(self) -> None:
        """A run is one request, unless its session is lost or the policy answers for the user."""
        try:
            await self._backend.run(self._outgoing, self._caller, self)
        except SessionLostError:
            assert self._in_new_session
            (session, self._outgoing), self._in_new_session = await self._in_new_session(), None
            self.recording.move_to(session, self._outgoing.context)
            await self._backend.run(self._outgoing, self._caller, self)
        while self._policy.held and self._with_decisions:
            grants = await self.recording.grants() if self._policy.needs_grants else ()
            await self._wait_for_bulk()
            events, decisions = self._policy.decide(grants)
            self.recording.note_decided(decisions)
            self._feed(events)
            await self.drain()
            if self._end or not decisions:
                return
            outgoing = self._with_decisions(self.recording.next_request(), decisions)
            await self._backend.run(outgoing, self._caller, self)
