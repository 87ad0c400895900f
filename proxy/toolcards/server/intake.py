"""Large requests, a few at a time.

They share one interpreter, so more at once would finish no sooner, and each takes several times its
size in memory until it has been sent.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_AT_ONCE = 4
# One that takes longer is waiting for something else, such as its session or the store.
_LONGEST_HOLD_SECONDS = 0.25


class Intake:
    def __init__(self) -> None:
        self._places = asyncio.Semaphore(_AT_ONCE)

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        await self._places.acquire()
        held = True

        def release() -> None:
            nonlocal held
            if held:
                held = False
                self._places.release()

        timer = asyncio.get_running_loop().call_later(_LONGEST_HOLD_SECONDS, release)
        try:
            yield
        finally:
            timer.cancel()
            release()
