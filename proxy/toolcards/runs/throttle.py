"""Live output, a few times a second."""

import asyncio
from collections.abc import Callable

from toolcards.model.events import CardProgress, CardUpdate, Event

PROGRESS_SECONDS = 0.25


class ProgressThrottle:
    """The first output passes at once. Of what follows within a period, only the latest does."""

    __slots__ = ("_held", "_send", "_timer")

    def __init__(self, send: Callable[[list[Event]], object]) -> None:
        self._send = send
        self._held: dict[str, Event] = {}
        self._timer: asyncio.TimerHandle | None = None

    def filter(self, events: list[Event]) -> list[Event]:
        passed = []
        for event in events:
            if type(event) is CardProgress and self._timer:
                self._held[event.card.id] = event
                continue
            if type(event) is CardProgress:
                self._wait()
            elif self._held and isinstance(event, CardUpdate):
                self._held.pop(event.card.id, None)
            passed.append(event)
        return passed

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _wait(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(PROGRESS_SECONDS, self._release)

    def _release(self) -> None:
        held, self._held, self._timer = self._held, {}, None
        if held:
            self._wait()
            self._send(list(held.values()))
