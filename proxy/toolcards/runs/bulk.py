"""Events that would keep the event loop from other streams for too long."""

import asyncio
from collections import deque
from collections.abc import Callable

from toolcards.model.events import CallUpdate, Event, TextDelta
from toolcards.runs.throttle import Send

_Step = Callable[[list[Event]], list[Event]]

LARGE_CHARS = 256 * 1024
_MANY_EVENTS = 1000
_MOST_PER_TURN = 50


def is_bulky(events: list[Event]) -> bool:
    chars = 0
    for event in events:
        if type(event) is TextDelta:
            chars += len(event.text)
        elif type(event) is CallUpdate and event.result:
            chars += len(event.result)
    return chars > LARGE_CHARS or len(events) > _MANY_EVENTS


class Bulk:
    """Scans such events on a thread, and passes them on a few at a time. Later ones wait here."""

    def __init__(self, scan: _Step, after: Send) -> None:
        """Only `scan` leaves the event loop."""
        self.waiting: deque[list[Event]] = deque()
        self.task = asyncio.create_task(self._work(scan, after))

    async def _work(self, scan: _Step, after: Send) -> None:
        while self.waiting:
            events = await asyncio.to_thread(scan, self.waiting.popleft())
            step = min(_MOST_PER_TURN, 1 + len(events) // _MOST_PER_TURN)
            for at in range(0, len(events), step):
                after(events[at : at + step])
                await asyncio.sleep(0)
