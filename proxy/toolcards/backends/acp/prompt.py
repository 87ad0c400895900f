"""A prompt that an agent is working on. While it waits for an approval, no run is attached."""

import asyncio
from collections.abc import Mapping

from toolcards.backends.acp.child import AgentError, Child
from toolcards.backends.backend import Sink
from toolcards.jsontext import Json, member
from toolcards.model.cards import Decision
from toolcards.model.events import CallUpdate, End, Event, Failure, TextDelta
from toolcards.protocols.acp.api import ANSWERS, PROMPT
from toolcards.protocols.acp.decoder import CANCELLED, TurnDecoder

_TICK_SECONDS = 0.2


class Prompt:
    """The agent's messages wait here, up to a limit, while it asks or its client is behind."""

    def __init__(
        self,
        child: Child,
        session_id: str,
        prompt: list[Json],
        backlog_bytes: int,
        agent_name: str,
    ) -> None:
        self.session_id = session_id
        # Why it was cancelled, and whether it waits for answers.
        self.cancelled: Failure | None = None
        self.paused = self.has_spoken = False
        self.result = child.request(PROMPT, {"sessionId": session_id, "prompt": prompt})
        self._child = child
        self._backlog_bytes = backlog_bytes
        self._decoder = TurnDecoder(agent_name)
        self._backlog: list[Json] = []
        self._size = self._last_size = 0
        self._wake = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._tick_due = False
        self.result.add_done_callback(lambda _: self._wake.set())

    def receive(self, message: Json, size: int) -> None:
        if self._backlog and _replaces(message, self._backlog[-1]):
            earlier, self._size = self._backlog.pop(), self._size - self._last_size
            message["params"]["update"] = earlier["params"]["update"] | message["params"]["update"]
        self._backlog.append(message)
        self._size, self._last_size = self._size + size, size
        if self._size > self._backlog_bytes:
            text = f"More than {self._backlog_bytes} bytes from the agent waited for the client."
            self.cancel(Failure("frame_too_large", f"{text} That is twice limits.frame_bytes."))
        if self.cancelled:
            self._discard()
        self._wake.set()

    def answer(self, decisions: Mapping[str, Decision]) -> None:
        self.paused = False
        for request_id, response in self._decoder.answer(decisions):
            self._child.send(id=request_id, result=response)

    def cancel(self, failure: Failure) -> None:
        if self.cancelled:
            return
        self.cancelled, self.paused = failure, False
        if not self.result.done():
            self._child.send(method="session/cancel", params={"sessionId": self.session_id})
        self._discard()

    async def relay(self, sink: Sink) -> list[Event]:
        """Send its events but the last ones, whose `End` is that of the turn or of a question."""
        try:
            while True:
                self._wake.clear()
                events = self._events()
                self.has_spoken = self.has_spoken or any(map(_is_shown, events))
                if events and isinstance(events[-1], End):
                    return events
                if not sink.send(events):
                    await sink.drain()
                if self._decoder.holding and not self._timer:
                    self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
                await self._wake.wait()
        except BaseException:
            self.cancel(sink.cancelled or Failure("internal_error", "The proxy failed."))
            raise

    def cut_short(self) -> list[Event]:
        """The last events, if `relay` raised."""
        return self._decoder.finish({}, self.cancelled)

    def _events(self) -> list[Event]:
        messages, self._backlog, self._size = self._backlog, [], 0
        events = [event for message in messages for event in self._decoder.read(message)]
        if self.cancelled:
            return events + self._decoder.finish({}, self.cancelled)
        if self.result.done():
            self._discard()
            if isinstance(error := self.result.exception(), AgentError):
                return events + self._decoder.finish({}, error.failure)
            return events + self._decoder.finish(self.result.result())
        if self._tick_due:
            self._tick_due = False
            events += self._decoder.tick()
            self.paused = bool(events) and isinstance(events[-1], End)
        return events

    def _tick(self) -> None:
        self._timer, self._tick_due = None, True
        self._wake.set()

    def _discard(self) -> None:
        unread = (message.get("id") for message in self._backlog if message["method"] == ANSWERS)
        for request_id in (*self._decoder.withdraw(), *unread):
            self._child.send(id=request_id, result=CANCELLED)
        self._backlog, self._size = [], 0


def _is_shown(event: Event) -> bool:
    return isinstance(event, CallUpdate) or (type(event) is TextDelta and bool(event.text.strip()))


def _replaces(message: Json, earlier: Json) -> bool:
    """Live output comes as snapshots, of which only the latest counts."""
    new, old = (member(member(one, "params"), "update") for one in (message, earlier))
    running = new.get("status") == old.get("status") == "in_progress"
    return running and new.get("toolCallId") == old.get("toolCallId") and "content" in new
