"""One request to a backend, and its reply's way to the client.

The request is sent once and never again, since a backend that got it may have run tools. Each read
from the upstream is one write to the client, and the next read waits for that write.
"""

import asyncio
import logging
from codecs import BOM_UTF8
from contextlib import nullcontext, suppress
from functools import partial

from msgspec.structs import replace

from toolcards.backends.connection import BrokenResponseError, Connection
from toolcards.backends.pool import UnreachableError
from toolcards.backends.routing import SANDBOX, Backend, returned_headers, unreachable
from toolcards.jsontext import well_formed
from toolcards.model.events import End, Failure
from toolcards.model.request import ChatRequest
from toolcards.protocols.decoder import invalid
from toolcards.protocols.encoder import View
from toolcards.runs.recording import Recording
from toolcards.server.flights import Flight
from toolcards.server.services import Services

log = logging.getLogger("toolcards")

_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache, no-transform",
    "x-accel-buffering": "no",
}
_STATUS_OF = {"upstream_silent": 504, "shutting_down": 503, "internal_error": 500}
_INTERNAL = Failure("internal_error", "The proxy failed while it was rewriting the reply.")
_ERROR_KEPT = 2000
_BLANK = BOM_UTF8 + b" \t\r\n"
_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")
_TELLING_BYTES = max(map(len, _FIELDS))
# After these an agent may have run. A 503 or 529 says that the request was turned away.
_MAY_HAVE_RUN = (408, 500, 502, 504)
# The official SDKs repeat a request that failed unless they are told not to.
_NO_RETRY = {"x-should-retry": "false"}


class Exchange:
    def __init__(
        self,
        services: Services,
        view: View,
        request: ChatRequest,
        backend: Backend,
        headers: dict[str, str],
        body: bytes,
        recording: Recording,
    ) -> None:
        self.recording = recording
        # False only if the backend cannot have seen the request.
        self.reached = False
        # The upstream's own error response: status, body and headers.
        self.refusal: tuple[int, bytes, dict[str, str]] | None = None
        self._services = services
        self._view = view
        self._stream = request.stream
        self._task = request.task
        self._backend = backend
        self._headers = headers
        self._body = body
        self._pipeline = recording.pipeline
        self._returned: dict[str, str] = {}
        # What has been written and not sent: all of it, for a client that does not stream.
        self._unsent: list[bytes] = []

    async def run(self, flight: Flight) -> None:
        services = self._services
        with nullcontext() if self._task else services.activity.showing(self.recording):
            end = await self._converse(flight)
            self.recording.finish(self._without_keys(end, flight.http.keys), keep=not self._task)
            await services.store.queue.flush()
        self._count(flight, end)
        with suppress(TimeoutError):  # a client that has stopped reading may never go on
            async with asyncio.timeout(services.config.limits.upstream_silence_seconds):
                await self._conclude(flight, end)

    async def _converse(self, flight: Flight) -> End:
        failure = connection = None
        pool = self._backend.pool
        try:
            async with flight.interruptible():
                connection = await pool.connection()
                if not flight.failure:
                    self.reached = True
                    failure = await self._ask(flight, connection)
        except UnreachableError as error:
            failure = Failure("upstream_cut", unreachable(self._backend, error.__cause__))
        except BrokenResponseError as error:
            if not (flight.http.status or self._unsent):
                failure = Failure("upstream_cut", unreachable(self._backend, error))
        except Exception:
            log.exception("Request %s failed inside the proxy.", flight.http.id)
            failure = _INTERNAL
        finally:
            if connection and self._pipeline.end and not self._pipeline.end.failure:
                pool.give_back(connection)
            elif connection:
                connection.close()
        if not self._pipeline.end:
            self._unsent.append(self._pipeline.finish(flight.failure or failure))
        assert self._pipeline.end
        return self._pipeline.end

    async def _ask(self, flight: Flight, connection: Connection) -> Failure | None:
        posting = connection.post(
            self._backend.pool.head(self._headers, len(self._body)), self._body
        )
        self._body = b""
        await posting
        flight.heard = True
        status, limit = connection.status, self._services.config.limits.frame_bytes
        kind = connection.headers.get("content-type", "text/plain")
        self._returned = returned_headers(connection.headers)
        if status >= 400:
            said = self._backend.scrub(await connection.read(limit))
            retry = _NO_RETRY if status in _MAY_HAVE_RUN else {}
            headers = {**retry, **self._returned, "content-type": kind, **SANDBOX}
            self.refusal = status, said, headers
            text = said.decode(errors="replace")
            return Failure("upstream_error", f"The upstream answered {status}: {text}")
        if status >= 300:
            return invalid(f"a redirect ({status}), which is not followed. Check its URL")
        return await self._read_reply(flight, connection, kind)

    async def _read_reply(
        self, flight: Flight, connection: Connection, kind: str
    ) -> Failure | None:
        """Some backends do not stream, and either kind may come under a wrong content type."""
        if labelled := kind.lower().startswith("text/event-stream"):
            await self._begin(flight)
        limit = self._services.config.limits.frame_bytes
        start, received, telling = b"", 0, 1 if labelled else _TELLING_BYTES
        while len(start) < telling and (piece := await connection.read(0)):
            flight.heard = True
            received += len(piece)
            start = (start + piece).lstrip(_BLANK)
            if received - len(start) > limit:
                return self._pipeline.too_large()
        if start.startswith(b"{"):
            rest = await connection.read(limit - len(start)) if len(start) <= limit else b""
            self._unsent.append(self._pipeline.feed_whole(start + rest))
        elif labelled and start.startswith(b"<"):
            return invalid("a page of markup and not a chat reply. Check its URL")
        elif labelled or start.startswith(_FIELDS):
            await self._relay(flight, connection, start)
        else:
            return invalid(f"{well_formed(kind)} and not a chat reply. Check its URL")
        return None

    async def _begin(self, flight: Flight) -> None:
        if self._stream and not flight.http.status:
            await self._open_stream(flight)
            flight.heartbeat = self._pipeline.writer.heartbeat

    async def _relay(self, flight: Flight, connection: Connection, first: bytes) -> None:
        await self._begin(flight)
        take = partial(self._take, flight)
        declined = bool(first) and not take(first)
        while declined or await connection.pump(take):
            declined = False
            if flight.sending:
                await flight.finish_write()
                self._unsent.clear()
            if self._pipeline.end:
                return

    def _take(self, flight: Flight, data: bytes) -> bool:
        """Pass one read on. False means that the reply has ended, or that the client is behind."""
        pipeline = self._pipeline
        flight.heard = True
        out = pipeline.feed(data)
        if pipeline.updates:
            self.recording.collect()
        if out and not (self._stream and flight.write(out)):
            self._unsent.append(out)
        return not (pipeline.end or flight.sending)

    async def _open_stream(self, flight: Flight) -> None:
        headers = {**self._returned, **_STREAM_HEADERS, **self._pipeline.writer.headers}
        await flight.http.start(200, headers)

    async def _conclude(self, flight: Flight, end: End) -> None:
        http, written = flight.http, b"".join([*self._unsent, self._pipeline.closing])
        if self.refusal:
            await http.respond(*self.refusal)
        elif http.status or (self._stream and not end.failure):
            if not http.status:
                await self._open_stream(flight)
            await http.send({"type": "http.response.body", "body": written})
        elif end.failure:
            await self._fail(flight, end.failure)
        else:
            whole = self._pipeline.writer.assemble(written)
            await http.respond_json(200, whole, self._returned)

    async def _fail(self, flight: Flight, failure: Failure) -> None:
        status = 499 if failure.code == "client_left" else _STATUS_OF.get(failure.code, 502)
        code = self._outcome(failure)
        body = self._view.error(status, code, failure.message)
        if not self._stream and any(self._unsent):
            body["partial"] = self._pipeline.writer.assemble(b"".join(self._unsent))
        await flight.http.respond_json(status, body, _NO_RETRY if self.reached else {})

    def _outcome(self, failure: Failure) -> str:
        unreached = failure.code == "upstream_cut" and not self.reached
        return "upstream_unreachable" if unreached else failure.code

    def _without_keys(self, end: End, caller_keys: list[str]) -> End:
        """The upstream's words are about to be stored."""
        if not end.failure:
            return end
        message = self._backend.scrub(end.failure.message.encode(), *caller_keys).decode()
        return replace(end, failure=Failure(end.failure.code, message[:_ERROR_KEPT]))

    def _count(self, flight: Flight, end: End) -> None:
        outcome = self._outcome(end.failure) if end.failure else "done"
        metrics = self._services.metrics
        metrics.streams.labels(self._view.name, outcome).inc()
        if outcome.startswith(("upstream_", "frame_")):
            metrics.upstream_errors.labels(self._backend.settings.name, outcome).inc()
        flight.http.logged.update(outcome=outcome, cards=len(self.recording.cards))
