"""The backend. It shares a loop and a clock with the clients, and writes when it is told to."""

import asyncio
import re
from typing import cast

import httptools

from benchmarks.harness.scripts import Script

_NUMBER = re.compile(rb"#(\d+)#")
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_END = b"0\r\n\r\n"
_UNEXPECTED = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"


def _chunked(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


class Feed:
    """The backend's end of one reply. Unless it is `held`, all of it goes out in one write."""

    transport: asyncio.WriteTransport

    def __init__(self, script: Script, *, held: bool) -> None:
        self.script = script
        # How many calls the request's history held.
        self.calls_in_history = 0
        self._held = held
        self._unsent = iter([_chunked(frame) for frame in script.frames])
        self._ending = _chunked(script.closing) + _END

    def begin(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        opening = _HEAD + _chunked(self.script.opening)
        transport.write(opening if self._held else opening + self._rest())

    def step(self) -> None:
        self._write(next(self._unsent))

    def finish(self) -> None:
        self._write(self._rest())

    def _write(self, data: bytes) -> None:
        if not self.transport.is_closing():  # if it is, the client's check tells what is missing
            self.transport.write(data)

    def _rest(self) -> bytes:
        return b"".join([*self._unsent, self._ending])


class Backend:
    def __init__(self) -> None:
        self.port = 0
        self.expected: dict[int, Feed] = {}
        # Chat requests that no client made, or that came a second time.
        self.unexpected = 0

    async def listen(self) -> asyncio.Server:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=4096)
        self.port = server.sockets[0].getsockname()[1]
        return server

    def expect(self, script: Script, *, held: bool) -> Feed:
        feed = self.expected[script.number] = Feed(script, held=held)
        return feed

    def feed_for(self, request: bytes) -> Feed | None:
        """The reply that the request's last prompt names. Each is given out once."""
        named = _NUMBER.search(request, max(0, request.rfind(b"stream #")))
        return self.expected.pop(int(named[1]), None) if named else None


class _Connection(asyncio.Protocol):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._parser = httptools.HttpRequestParser(self)
        self._body: list[bytes] = []
        self._url = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        body, self._body = b"".join(self._body), []
        url, self._url = self._url, b""
        if feed := self._backend.feed_for(body):
            feed.calls_in_history = body.count(b"</tool>")
            feed.begin(self._transport)
        elif self._parser.get_method() == b"GET" and b"/runs/" in url:
            self._transport.write(_HEAD + _chunked(b'{"status": "success"}') + _END)
        else:
            # LiteLLM asks for the list of models by itself, and does without.
            self._backend.unexpected += self._parser.get_method() != b"GET"
            self._transport.write(_UNEXPECTED)
