"""Connections to one upstream, and whether to use them again.

A request that goes out on a connection as the upstream closes it is lost, and cannot be sent again.
Some upstreams close after each response without saying so. So a connection is used again only once
another has stayed open for a whole keep-alive time, and no longer after one has not.
"""

import asyncio
import logging
import re
from collections import deque
from collections.abc import Mapping

from toolcards.backends.connection import Connection
from toolcards.backends.dialer import Dialer

log = logging.getLogger("toolcards")

# Shorter than any common server's.
KEEP_ALIVE_SECONDS = 1.5
_PAUSE_AFTER_LOSS_SECONDS = 600.0
_NOT_IN_HEADER = re.compile(r"[\r\n\0]")


class UnreachableError(Exception):
    """No connection was made, so the upstream has seen nothing. The cause says why."""


class Pool:
    def __init__(self, name: str, dialer: Dialer, connect_seconds: float, *, reuse: bool) -> None:
        # Whether the upstream keeps its connections open. None until that has been seen.
        self.keeps_open: bool | None = None if reuse else False
        self._name = name
        self._dialer = dialer
        self._connect_seconds = connect_seconds
        self._reuse = reuse
        self._paused_until = self._next_trial_at = 0.0
        # Oldest first, each with the time at which it is closed.
        self._idle: deque[tuple[float, Connection]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    def head(self, target: str, headers: Mapping[str, str], length: int) -> bytes:
        if _NOT_IN_HEADER.search("".join(headers.values())):
            raise ValueError("a header holds a line end")
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        if not self._reuse:
            lines += "connection: close\r\n"
        opening = self._dialer.opening(target)
        return f"{opening}{lines}content-length: {length}\r\n\r\n".encode("latin-1")

    async def connection(self) -> Connection:
        for at in reversed(range(len(self._idle))):
            connection = self._idle[at][1]
            if connection.closed_unannounced:
                self.keeps_open = False
            if not self.keeps_open:
                break
            if connection.ready or not connection.open:
                del self._idle[at]
            if connection.ready:
                return connection
        try:
            async with asyncio.timeout(self._connect_seconds):
                return await self._dialer.connect()
        except OSError as error:
            raise UnreachableError from error

    def give_back(self, connection: Connection) -> None:
        """For a reply that came whole. The backend gets to end its response in peace."""
        loop = asyncio.get_running_loop()
        closes_at = loop.time() + KEEP_ALIVE_SECONDS
        on_trial = self._reuse and not self.keeps_open and loop.time() >= self._next_trial_at
        if on_trial:
            self._next_trial_at = closes_at
        connection.release(keep=self.keeps_open or on_trial)
        self._idle.append((closes_at, connection))
        self._timer = self._timer or loop.call_later(KEEP_ALIVE_SECONDS, self._expire)

    def discard(self, connection: Connection) -> None:
        """For any other reply."""
        if connection.requests > 1 and not (connection.open or connection.status):
            self.keeps_open = False
            self._paused_until = asyncio.get_running_loop().time() + _PAUSE_AFTER_LOSS_SECONDS
            log.warning(
                "The upstream %s closed a connection as it was used again, so for a while none is. "
                "If this recurs, set reuse_connections = false for it.",
                self._name,
            )
        connection.close()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._idle:
            self._idle.pop()[1].close()

    def _expire(self) -> None:
        loop = asyncio.get_running_loop()
        while self._idle and self._idle[0][0] <= loop.time() + 0.1:
            connection = self._idle.popleft()[1]
            if connection.closed_unannounced:
                self.keeps_open = False
            elif connection.ready and self._reuse and loop.time() >= self._paused_until:
                self.keeps_open = True
            connection.close()
        self._timer = loop.call_at(self._idle[0][0], self._expire) if self._idle else None
