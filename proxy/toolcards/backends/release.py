"""The clock for a decoder that holds an event until it has seen the next one."""

import asyncio

from toolcards.backends.backend import Sink
from toolcards.protocols.decoder import Decoder

_WAIT_SECONDS = 0.25
# After a stall of the event loop, timers fire before its sockets are read.
_LAST_READ_SECONDS = 0.02


class ReleaseTimer:
    __slots__ = ("_decoder", "_sink", "_timer")

    def __init__(self, decoder: Decoder, sink: Sink) -> None:
        self._decoder = decoder
        self._sink = sink
        self._timer: asyncio.TimerHandle | None = None

    def restart(self) -> None:
        self.stop()
        if self._decoder.holding:
            self._timer = asyncio.get_running_loop().call_later(_WAIT_SECONDS, self._expire)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _expire(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_LAST_READ_SECONDS, self._release)

    def _release(self) -> None:
        if self._decoder.holding:
            self._sink.send(self._decoder.release())
