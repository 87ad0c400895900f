"""A run's reply as the response to one HTTP request."""

import asyncio
from collections.abc import Mapping

from toolcards.model.events import (
    End,
    Event,
    Failure,
    Original,
    Start,
    StreamOpened,
    TextDelta,
    Usage,
)
from toolcards.model.request import NO_RETRY
from toolcards.protocols.encoder import Encoder
from toolcards.protocols.view import View
from toolcards.runs.log import Subscriber
from toolcards.server.http import Http

STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache, no-transform",
    "x-accel-buffering": "no",
}
_STATUS_OF = {
    "upstream_silent": 504,
    "shutting_down": 503,
    "internal_error": 500,
    "client_left": 499,
    "stopped": 409,
}


class Response(Subscriber):
    """Its stream opens when the upstream's does, so an error keeps its status."""

    def __init__(self, http: Http, view: View, encoder: Encoder, heartbeat_seconds: float) -> None:
        self.upstream_headers: Mapping[str, str] = {}
        self.http = http
        self.encoder = encoder
        self._view = view
        self._socket = http.socket
        self._heartbeat_seconds = heartbeat_seconds
        self.done = asyncio.get_running_loop().create_future()
        # Whether the stream is to open, and whether it is open. Until then its bytes wait here.
        self._opening = self._open = False
        self._unsent: list[bytes] = []
        self._has_events = False
        # Set on each write. The next tick moves `_last_write`.
        self._wrote = True
        self._last_write = 0.0

    def accepted(self, headers: Mapping[str, str]) -> None:
        self.upstream_headers = headers

    def send_text(self, event: TextDelta) -> bool:
        if not self._open:
            return self.send([event])
        if data := self.encoder.text(event):
            self._wrote = True
        return self._socket.write_chunk(data)

    def send(self, events: list[Event]) -> bool:
        data = b"".join([self.encoder.encode(event) for event in events])
        if self._open:
            if data:
                self._wrote = True
            return self._socket.write_chunk(data)
        for event in events:
            if type(event) is StreamOpened:
                self._opening = self.encoder.options.stream
            elif not isinstance(event, Start | Usage | Original):
                self._has_events = True
        if data:
            self._unsent.append(data)
        return not self._opening

    async def drain(self) -> None:
        if self._opening:
            await self.open()
        await self._socket.drain()

    def shown(self, choice: int, text: str) -> str:
        return self.encoder.shown(choice, text)

    def tick(self, now: float) -> None:
        if self._wrote or not self._open or self._socket.paused:
            self._wrote, self._last_write = False, now
        elif now - self._last_write >= min(self._heartbeat_seconds, self.encoder.longest_silence):
            self._last_write = now
            self._socket.write_chunk(self.encoder.heartbeat())

    async def finish(self, end: End, *, reached: bool, cards: int) -> None:
        self._socket.on_close(None)
        outcome = end.failure.code if end.failure else "done"
        self.http.logged.update(outcome=outcome, cards=cards)
        if upstream_id := self.upstream_headers.get("x-upstream-request-id"):
            self.http.logged["upstream_request"] = upstream_id
        try:
            await self.conclude(end, reached=reached)
        except Exception as error:
            if not self.done.cancelled():
                self.done.set_exception(error)
        finally:
            self._open = False
            if not self.done.done():
                self.done.set_result(None)

    async def conclude(self, end: End, *, reached: bool) -> None:
        if self.has_stream or (self.encoder.options.stream and not end.failure):
            await self.open()
            self._open = False  # no heartbeat may follow the last frame
            await self.http.send(
                {"type": "http.response.body", "body": await self.last_frames(end)}
            )
        elif end.failure:
            await self._fail(end.failure, reached)
        else:
            await self.last_frames(end)
            await self.http.respond_json(200, self.encoder.document(), self.upstream_headers)

    async def last_frames(self, end: End) -> bytes:
        return self.encoder.encode(end)

    @property
    def has_stream(self) -> bool:
        """Whether the status is 200, whatever happens next."""
        return self._opening or self._open

    async def open(self) -> None:
        if not self._open:
            headers = {**self.upstream_headers, **STREAM_HEADERS, **self.encoder.headers}
            await self.http.start(200, headers)
            self._opening, self._open = False, True
            self._socket.write_chunk(b"".join(self._unsent))
            self._unsent.clear()

    async def _fail(self, failure: Failure, reached: bool) -> None:
        if own := failure.response:
            return await self.http.respond(own.status, own.body, own.headers)
        status = _STATUS_OF.get(failure.code, 502)
        if failure.status and not self._has_events:
            # The error that the backend would have answered with, had it not been asked to stream.
            body = self._view.error(failure.status, failure.code, failure.message)
            body["error"].update(failure.body or {})
            turned_away = failure.status < 500 or failure.status in (503, 529)
            return await self.http.respond_json(
                failure.status, body, {} if turned_away else NO_RETRY
            )
        body = self._view.error(status, failure.code, failure.message)
        if self._has_events and not self.encoder.options.stream:
            body["partial"] = self.encoder.document()
        return await self.http.respond_json(status, body, NO_RETRY if reached else {})
