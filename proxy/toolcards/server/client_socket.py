"""A client's connection, as uvicorn's protocol with what ASGI lacks.

ASGI can send only from a task, and waking one for each chunk costs more than all the parsing. So a
streamed body is written here, from the upstream socket's callback, with the transport's own flow
control. uvicorn also waits for ever for a request, and loses the body of one that offers HTTP/2.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from toolcards.jsontext import dumps
from toolcards.model.limits import Limits
from toolcards.model.request import RequestError
from toolcards.protocols.view import error_body

EXTENSION = "toolcards.socket"
_LONGEST_HEAD = 1024 * 1024
_RETRY = {"retry-after": "1"}

# What the proxy can wait for from a client, and the limit on each.
Wait = Literal["idle", "headers", "upload", "unread"]
_LIMIT_OF: dict[Wait, str] = {
    "idle": "idle_seconds",
    "headers": "header_seconds",
    "upload": "upload_silence_seconds",
    "unread": "upstream_silence_seconds",
}


@dataclass(frozen=True)
class SocketRules:
    limits: Limits = field(default_factory=Limits)
    # How many connections the process has descriptors for.
    most: int | None = None
    # Told the reason for each connection that the proxy drops.
    on_drop: Callable[[str], object] = lambda reason: None

    @property
    def sweep_seconds(self) -> float:
        return float(min(1, *(getattr(self.limits, name) / 4 for name in _LIMIT_OF.values())))


class ClientSocket(HttpToolsProtocol):
    # What each chunk uses. The base has more attributes than Python can keep quick to reach.
    __slots__ = ("_is_closing", "_write", "flow")

    rules: ClassVar[SocketRules]
    closed = False
    # Why the proxy closed the connection in the middle of a request, if it did.
    refusal: RequestError | None = None
    _on_close: Callable[[], None] | None = None
    _receiving: Literal["headers", "upload"] | None = None
    _head_size = 0
    # What the last sweep found this connection waiting for, and for how long it has.
    _wait: Wait | None = None
    _waited = 0.0

    @classmethod
    def with_rules(cls, rules: SocketRules) -> type["ClientSocket"]:
        return type(cls.__name__, (cls,), {"rules": rules})

    @property
    def paused(self) -> bool:
        """Whether the client is behind."""
        return self.flow.write_paused

    def write_chunk(self, data: bytes) -> bool:
        """Send a piece of a body that has no length. False means that `drain` should come next."""
        is_closing, write = self._is_closing, self._write
        if data and not is_closing():
            write(b"%x\r\n%b\r\n" % (len(data), data))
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

    def sweep(self, seconds: float) -> None:
        """Time is counted in sweeps, so that a stall of the proxy is not held against a client."""
        wait = self._waiting_for()
        self._waited = self._waited + seconds if wait == self._wait else 0
        self._wait = wait
        if wait and self._waited >= (limit := getattr(self.rules.limits, _LIMIT_OF[wait])):
            self.rules.on_drop(wait)
            if wait in ("idle", "unread"):
                self.transport.abort()
            else:
                message = f"The request stalled for limits.{_LIMIT_OF[wait]} ({limit:g})."
                self._refuse(RequestError(408, "request_timeout", message))

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._is_closing, self._write = transport.is_closing, transport.write
        if self.rules.most and len(self.connections) > self.rules.most and not self._make_room():
            self.rules.on_drop("open_files")
            message = "The proxy has as many connections as its limit on open files allows."
            self._refuse(RequestError(503, "too_many_streams", message, _RETRY))

    def data_received(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self._refuse(RequestError(400, "invalid_request", "The request is not valid HTTP/1.1."))
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        else:
            if self._receiving == "headers":
                self._head_size += len(data)
                if self._head_size > _LONGEST_HEAD:
                    message = f"The request's headers are over {_LONGEST_HEAD} bytes."
                    self._refuse(RequestError(431, "request_too_large", message))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope["extensions"] = {EXTENSION: {"socket": self}}
        self._receiving, self._head_size, self._wait = "headers", 0, None

    def on_headers_complete(self) -> None:
        self._receiving = "upload"
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._wait = None
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._receiving = None
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
            self._unset_keepalive_if_required()
        elif not self.transport.is_closing():  # the sweep stands in for uvicorn's timer
            self.flow.resume_reading()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._wait = None

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.closed = True
        on_close, self._on_close = self._on_close, None
        self.scope = self.cycle = None  # type: ignore[assignment]  # each refers back to this
        if on_close:
            on_close()

    def _should_upgrade(self) -> bool:
        """Keeps uvicorn from starting a request that `_decline_upgrade` will read again."""
        return True

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers h2c, and the parser takes its body for the new protocol's bytes."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self._refuse(RequestError(405, "wrong_method", "The proxy makes no tunnels."))
            return
        kept = (b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        head = b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(kept))
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
        self.data_received(head + rest)

    def _waiting_for(self) -> Wait | None:
        answering = self.cycle and not self.cycle.response_complete
        if self.flow.write_paused or (not answering and self.transport.get_write_buffer_size()):
            return "unread"
        if self.flow.read_paused or self.pipeline or self.transport.is_closing():
            return None
        if answering:
            return "upload" if self._receiving == "upload" else None
        return self._receiving or "idle"

    def _make_room(self) -> bool:
        """Close a connection that two sweeps in a row have found idle."""
        for other in self.connections:
            if isinstance(other, ClientSocket) and other._wait == "idle" and other._waited:
                self.connections.discard(other)
                other.transport.abort()
                self.rules.on_drop("idle")
                return True
        return False

    def _refuse(self, error: RequestError) -> None:
        """Answer, unless a response to this request has begun, and close."""
        cycle, self.refusal = self.cycle, error
        answered = cycle and cycle.response_started
        if not (answered and (self._receiving == "upload" or not cycle.response_complete)):
            body = dumps(error_body(error.code, error.message))
            headers = {**error.headers, "content-type": "application/json", "connection": "close"}
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            head = f"{lines}content-length: {len(body)}\r\n\r\n".encode()
            self.transport.write(STATUS_LINE[error.status] + head + body)
        self.transport.close()
