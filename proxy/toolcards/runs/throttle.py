"""Live output, a few times a second."""

import asyncio
from collections.abc import Callable

from toolcards.model.events import CardProgress, CardUpdate, Event

PROGRESS_SECONDS = 0.25

Send = Callable[[list[Event]], object]


class ProgressThrottle:
    """The first output passes at once. Of what follows within a period, only the latest does."""

    __slots__ = ("_held", "_timer")

    def __init__(self) -> None:
        self._held: dict[str, Event] = {}
        self._timer: asyncio.TimerHandle | None = None

    def filter(self, events: list[Event], later: Send) -> list[Event]:
        """`later` gets what was held. Kept here, it would tie its owner into a reference cycle."""
        passed = []
        for event in events:
            if type(event) is CardProgress and self._timer:
                self._held[event.card.id] = event
                continue
            if type(event) is CardProgress:
                self._wait(later)
            elif self._held and isinstance(event, CardUpdate):
                self._held.pop(event.card.id, None)
            passed.append(event)
        return passed

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _wait(self, send: Send) -> None:
        self._timer = asyncio.get_running_loop().call_later(PROGRESS_SECONDS, self._release, send)

    def _release(self, send: Send) -> None:
        held, self._held, self._timer = self._held, {}, None
        if held:
            self._wait(send)
            send(list(held.values()))
