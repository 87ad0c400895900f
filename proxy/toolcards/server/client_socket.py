"""A client's connection, as uvicorn's protocol with what ASGI lacks.

ASGI can send only from a task, and waking one for each chunk costs more than all the parsing. So a
streamed body is written here, from the upstream socket's callback, with the transport's own flow
control.
"""

import asyncio
from collections.abc import Callable
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from toolcards.model.limits import Limits

EXTENSION = "toolcards.socket"


class ClientSocket(HttpToolsProtocol):
    limits: ClassVar[Limits]
    closed = False
    _on_close: Callable[[], None] | None = None
    _write_deadline: asyncio.TimerHandle | None = None

    @classmethod
    def with_limits(cls, limits: Limits) -> type["ClientSocket"]:
        return type(cls.__name__, (cls,), {"limits": limits})

    @property
    def paused(self) -> bool:
        """Whether the client is behind."""
        return self.flow.write_paused

    def write_chunk(self, data: bytes) -> bool:
        """Send a piece of a body that has no length. False means that `drain` should come next."""
        if data and not self.transport.is_closing():
            self.transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return not self.flow.write_paused

    async def drain(self) -> None:
        await self.flow.drain()

    def on_close(self, callback: Callable[[], None] | None) -> None:
        """Call back when the client leaves, or now if it has. None ends the watch."""
        self._on_close = callback
        if callback and self.closed:
            callback()
        elif callback:
            self.flow.resume_reading()  # a socket that is not read shows no close

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope["extensions"] = {EXTENSION: {"socket": self}}

    def pause_writing(self) -> None:
        super().pause_writing()
        seconds = self.limits.upstream_silence_seconds
        self._write_deadline = self.loop.call_later(seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._cancel_write_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.closed = True
        self._cancel_write_deadline()
        if self._on_close:
            self._on_close()

    def _cancel_write_deadline(self) -> None:
        if self._write_deadline:
            self._write_deadline.cancel()
            self._write_deadline = None
