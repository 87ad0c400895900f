"""A client that only notes what it reads and when, so that checking can wait for the end."""

import asyncio
from time import monotonic_ns
from typing import cast

import httptools

from benchmarks.harness.proxies import Proxy
from benchmarks.harness.report import FaultError
from benchmarks.harness.scripts import Arrival, Read, Script

_PATIENCE_SECONDS = 120


class Client(asyncio.Protocol):
    """One connection, which carries one request at a time."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self._parser = httptools.HttpResponseParser(self)
        headers = {"host": "127.0.0.1", "content-type": "application/json", **proxy.headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._headers = lines.encode()
        self._reads: list[Read] = []
        self._now = 0
        self._begun, self._read, self._ended = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._complete = False
        self._marked = not proxy.mark

    @classmethod
    async def connect(cls, proxy: Proxy) -> "Client":
        loop = asyncio.get_running_loop()
        try:
            return (await loop.create_connection(lambda: cls(proxy), "127.0.0.1", proxy.port))[1]
        except OSError as error:
            raise proxy.fault(f"Cannot connect: {error}") from None

    def ask(self, script: Script) -> None:
        if self._transport.is_closing():
            raise self._proxy.fault("It closed a connection that was in use.")
        self._script, self._reads, self._complete = script, [], False
        self._marked = not self._proxy.mark
        self._begun.clear()
        self._ended.clear()
        body = script.request()
        head = b"POST %b HTTP/1.1\r\n%b" % (script.path.encode(), self._headers)
        self._transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body))

    @property
    def complete(self) -> bool:
        return self._complete

    @property
    def received(self) -> bytes:
        return b"".join(data for _, data in self._reads)

    async def next_read(self) -> None:
        self._read.clear()
        await self._wait(self._read)

    async def begun(self) -> None:
        await self._wait(self._begun)
        if self._ended.is_set():
            self.check()  # a reply that is held cannot have ended well

    async def ended(self) -> None:
        await self._wait(self._ended)

    def check(self) -> list[Arrival]:
        if (status := self._parser.get_status_code()) != 200 or not self._complete:
            last = self.received[-500:]
            raise self._proxy.fault(f"A response failed, with status {status}: {last!r}")
        if not self._marked:
            raise self._proxy.fault(f"A response lacked the header {self._proxy.mark.decode()}.")
        try:
            return self._script.check(self._reads, cards=self._proxy.makes_cards)
        except FaultError as error:
            raise self._proxy.fault(str(error)) from None

    def close(self) -> None:
        self._transport.close()

    async def _wait(self, event: asyncio.Event) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await event.wait()
        except TimeoutError:
            raise self._proxy.fault(f"Stream {self._script.number} stalled.") from None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._begun.set()
        self._ended.set()

    def data_received(self, data: bytes) -> None:
        self._now = monotonic_ns()
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._marked |= name.lower() == self._proxy.mark

    def on_body(self, body: bytes) -> None:
        if not self._reads:
            self._begun.set()
        self._reads.append((self._now, body))
        self._read.set()

    def on_message_complete(self) -> None:
        self._complete = True
        self._begun.set()
        self._ended.set()
