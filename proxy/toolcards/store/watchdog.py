"""Telling a database that does not answer from one that is slow, or from a slow proxy.

Elapsed time cannot tell them apart, so no transaction has a deadline of its own. While one is
awaited, a trivial query asks on another connection whether the database is there, and the wait goes
on for as long as it answers. Time is counted in ticks of the event loop. A pause of the process,
however long, is one tick.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import sqlalchemy as sa

from toolcards.store.schema import replies

_TICK_SECONDS = 0.1
_PROBE_TICKS = 5
_SILENT_TICKS = 30
# One connection can hang while the database answers on others.
_HUNG_TICKS = 600

_PROBE = sa.select(replies.c.seq).limit(1)


@dataclass(eq=False)
class Wait:
    give_up: Callable[[], object]
    # False while the transaction is queued for a thread.
    running: Callable[[], bool] = lambda: True
    # True if the database is known to fail in another way, so that answering is not enough.
    failing: Callable[[], bool] = lambda: False
    running_ticks: int = 0


class Watchdog:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "toolcards-probe")
        self._timer: asyncio.TimerHandle | None = None
        self._probe: Future[None] | None = None
        self._now = self._answered = 0
        # Each with the tick at which it began, oldest first.
        self._waits: OrderedDict[Wait, int] = OrderedDict()

    def watch(self, wait: Wait) -> None:
        self.forget(wait)
        wait.running_ticks = 0
        self._waits[wait] = self._now
        if not self._timer:
            self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)

    def forget(self, wait: Wait) -> None:
        self._waits.pop(wait, None)

    def close(self) -> None:
        self._waits.clear()
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _tick(self) -> None:
        self._now += 1
        if self._probe and self._probe.done():
            if not self._probe.exception():
                self._answered = self._now
            self._probe = None
        for wait in self._overdue():
            self.forget(wait)
            wait.give_up()
        if not self._waits:
            self._timer = None
            return
        self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)
        oldest = next(iter(self._waits.values()))
        if not self._probe and self._now - max(oldest, self._answered) >= _PROBE_TICKS:
            self._probe = self._thread.submit(self._ask)

    def _overdue(self) -> list[Wait]:
        silent, overdue = self._now - self._answered >= _SILENT_TICKS, []
        for wait, began in self._waits.items():
            if self._now - began < _SILENT_TICKS:
                break
            wait.running_ticks += wait.running()
            if silent or wait.failing() or _SILENT_TICKS + wait.running_ticks >= _HUNG_TICKS:
                overdue.append(wait)
        return overdue

    def _ask(self) -> None:
        with self._engine.connect() as connection:
            connection.scalar(_PROBE)
