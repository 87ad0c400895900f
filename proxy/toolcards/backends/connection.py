"""One HTTP/1.1 connection to an upstream, for chat requests alone. httptools does the parsing.

A general client queues each piece of a body and wakes a task to fetch it, which costs more than
all that the proxy does with the piece. Here it goes from the socket's callback straight to `take`.
"""

import asyncio
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import httptools

# Takes a piece of the body, and says whether it wants the next.
Take = Callable[[bytes], bool]

_MOST_BUFFERED = 64 * 1024
# Other streams get a turn after each piece of this size.
_LARGEST_PIECE = 32 * 1024
_LONGEST_HEAD = 256 * 1024


class BrokenResponseError(Exception):
    """The response ended early, or was not HTTP."""


class ClosedError(BrokenResponseError):
    """The upstream closed the connection."""


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self.open = False
        self.status = self.requests = 0
        # Whether the upstream closed it after a response that had promised to keep it open.
        self.closed_unannounced = False
        # By lower-case name.
        self.headers: dict[str, str] = {}
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)
        self._parse = self._parser.feed_data
        self._head_size = 0
        self._inflater: zlib._Decompress | None = None
        self._take: Take | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._error: Exception | None = None
        self._complete = self._reusable = self._released = self._kept = False
        self._paused = self._declined = False

    def send(self, head: bytes, body: bytes) -> None:
        self.requests += 1
        self.status = self._head_size = 0
        self._complete = self._released = False
        self.transport.writelines((head, body))

    async def response(self) -> None:
        """Wait for the response's status and headers."""
        while not self.status:
            await self._wait()
        encoding = self.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
            raise BrokenResponseError("it used a compression that was not asked for")
        self._inflater = None if encoding == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)

    async def pump(self, take: Take) -> bool:
        """Give the body to `take` as it comes, until that declines (True) or it ends (False).

        All that arrived is given before an error is raised. Between calls the upstream has to wait.
        """
        try:
            while True:
                while self._pieces:
                    if not take(self._next_piece()):
                        return True
                    if self._pieces:
                        await asyncio.sleep(0)
                if self._complete:
                    return False
                self._resume()
                self._take, self._declined = take, False
                await self._wait()
                self._take = None
                if self._declined:
                    return True
        finally:
            self._take = None

    async def read(self, limit: int) -> bytes:
        """The rest of the body, as far as it comes and until it first passes `limit`."""
        body = bytearray()

        def take(piece: bytes) -> bool:
            body.extend(piece)
            return len(body) <= limit

        with suppress(BrokenResponseError):
            await self.pump(take)
        return bytes(body)

    def release(self, *, keep: bool) -> None:
        """Drop the rest of this response as it comes. Then the connection is `ready`, or closed."""
        self._released, self._kept = True, keep
        self._pieces.clear()
        self._resume()
        if self._complete and not keep:
            self.close()

    @property
    def ready(self) -> bool:
        return self.open and self._complete and self._reusable

    def close(self) -> None:
        self.open = False
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.open, self.transport = True, cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            parse = self._parse
            parse(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(BrokenResponseError("it did not speak HTTP"))
        take, pieces = self._take, self._pieces
        if take and len(data) <= _LARGEST_PIECE and pieces and not self._inflater:
            piece = b"".join(pieces)
            pieces.clear()
            try:
                if not take(piece):
                    self._take, self._declined = None, True
                    self._wake()
            except Exception as error:
                self._complete, self._error = False, None
                self._fail(error)
        else:
            self._hold(len(data))

    def _hold(self, size: int) -> None:
        """Keep what was read for the task, which is woken if it is waiting for the body."""
        if self._take and self._pieces:
            self._take = None
            self._wake()
        elif self._released:
            self.release(keep=self._kept)
        elif not self.status:
            self._head_size += size
            if self._head_size > _LONGEST_HEAD:
                self._fail(BrokenResponseError("its headers had no end"))
        if self._pieces and self.open and sum(map(len, self._pieces)) > _MOST_BUFFERED:
            self._paused = True
            self.transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed_unannounced, self.open = self.ready, False
        framed = "content-length" in self.headers or "transfer-encoding" in self.headers
        self._complete |= bool(self.status) and not (framed or exc or self._error)
        self._fail(ClosedError("it closed the connection"))
        del self._parser, self._parse  # which refer back to this

    def on_message_begin(self) -> None:
        if self._complete:
            raise BrokenResponseError  # nobody asked, so the parser stops and the connection closes
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode(errors="surrogateescape")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # the others precede the real one
            self.status = status
            self._wake()

    def on_message_complete(self) -> None:
        if self.status:
            self._complete, self._reusable = True, self._parser.should_keep_alive()
            self._wake()

    def _next_piece(self) -> bytes:
        piece = b"".join(self._pieces)
        self._pieces.clear()
        if self._inflater:
            return self._inflate(self._inflater, piece)
        if len(piece) > _LARGEST_PIECE:
            self._pieces.append(piece[_LARGEST_PIECE:])
        return piece[:_LARGEST_PIECE]

    def _inflate(self, inflater: "zlib._Decompress", data: bytes) -> bytes:
        """A bounded piece. What is left goes back to the front of the queue."""
        try:
            piece = inflater.decompress(data, _LARGEST_PIECE)
        except zlib.error:
            raise BrokenResponseError("its compression was broken") from None
        if inflater.eof:
            self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip can have more members
            if inflater.unused_data:
                self._pieces.append(inflater.unused_data)
        elif len(piece) == _LARGEST_PIECE:
            self._pieces.append(inflater.unconsumed_tail)
        return piece

    def _resume(self) -> None:
        if self._paused and self.open and not self._pieces:
            self._paused = False
            self.transport.resume_reading()

    async def _wait(self) -> None:
        if self._error:
            raise self._error
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        self.close()
        self._wake()
