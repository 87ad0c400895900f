"""Connections to one upstream: making them, and using them again."""

import asyncio
import re
import socket
import ssl
from collections import deque
from collections.abc import Mapping

import aiohappyeyeballs
from yarl import URL

from toolcards.backends.connection import Connection

# Shorter than any common server's, because a request on a connection just closed is not retried.
KEEP_ALIVE_SECONDS = 1.5
_NEXT_ADDRESS_SECONDS = 0.25
_NOT_IN_HEADER = re.compile(r"[\r\n\0]")


class UnreachableError(Exception):
    """No connection was made, so the upstream has seen nothing. The cause says why."""


class Pool:
    def __init__(self, url: URL, connect_seconds: float) -> None:
        self._url = url
        self._connect_seconds = connect_seconds
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        self._host = url.host_port_subcomponent
        # Oldest first, each with the time at which it is closed.
        self._idle: deque[tuple[float, Connection]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    def head(self, target: str, headers: Mapping[str, str], length: int) -> bytes:
        if _NOT_IN_HEADER.search("".join(headers.values())):
            raise ValueError("a header holds a line end")
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        opening = f"POST {target} HTTP/1.1\r\nhost: {self._host}\r\n"
        return f"{opening}{lines}content-length: {length}\r\n\r\n".encode("latin-1")

    async def connection(self) -> Connection:
        for at in reversed(range(len(self._idle))):
            connection = self._idle[at][1]
            if connection.ready or not connection.open:
                del self._idle[at]
            if connection.ready:
                return connection
        try:
            async with asyncio.timeout(self._connect_seconds):
                return await self._connect()
        except OSError as error:
            raise UnreachableError from error

    def give_back(self, connection: Connection) -> None:
        """For a reply that came whole. The backend gets to end its response in peace."""
        connection.release()
        loop = asyncio.get_running_loop()
        self._idle.append((loop.time() + KEEP_ALIVE_SECONDS, connection))
        self._timer = self._timer or loop.call_later(KEEP_ALIVE_SECONDS, self._expire)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._idle:
            self._idle.pop()[1].close()

    def _expire(self) -> None:
        loop = asyncio.get_running_loop()
        while self._idle and self._idle[0][0] <= loop.time() + 0.1:
            self._idle.popleft()[1].close()
        self._timer = loop.call_at(self._idle[0][0], self._expire) if self._idle else None

    async def _connect(self) -> Connection:
        loop = asyncio.get_running_loop()
        host, port = self._url.raw_host or "", self._url.port or 0
        name = host if self._tls else None
        addresses = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        if len(addresses) == 1:
            address = str(addresses[0][4][0])
            made = loop.create_connection(
                Connection, address, port, ssl=self._tls, server_hostname=name
            )
        else:  # an address that does not answer must not use up the time of those that would
            connected = await aiohappyeyeballs.start_connection(
                addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS
            )
            made = loop.create_connection(
                Connection, sock=connected, ssl=self._tls, server_hostname=name
            )
        return (await made)[1]
