"""LibreChat's route: one backend request for each turn, with the relay at its side."""

import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, closing

from starlette.types import ASGIApp, Message, Send

from toolcards.clients.librechat.claims import Claim, Claims
from toolcards.clients.librechat.encoder import RelayWriter
from toolcards.clients.librechat.load import LibreChatRequest
from toolcards.clients.librechat.mcp_server import RelayApp
from toolcards.clients.librechat.names import Names
from toolcards.clients.librechat.relay import Relay
from toolcards.clients.librechat.response import RelayStream
from toolcards.clients.librechat.view import LibreChatView
from toolcards.model.request import ChatRequest
from toolcards.protocols import sse
from toolcards.protocols.openai_chat.chunks import chunk, new_envelope
from toolcards.protocols.openai_chat.completion import assemble
from toolcards.runs.run import Exchange
from toolcards.server.chat import ChatRoute
from toolcards.server.http import Http
from toolcards.server.services import Services

log = logging.getLogger("toolcards")

_NO_RELAY = (
    "A LibreChat request came without the relay's tools, so its cards are Markdown. For native "
    "cards, add what `toolcards connect librechat` prints to librechat.yaml, and pick one of its "
    "model specs."
)


class LibreChatRoute(ChatRoute):
    def __init__(self, services: Services, relay: Relay, names: Names) -> None:
        super().__init__(services, LibreChatView())
        self._relay = relay
        self._names = names
        self._claims = Claims(services.store)
        self._advised = False

    async def answer(self, http: Http, request: ChatRequest, received: bytes) -> None:
        assert isinstance(request, LibreChatRequest)
        if request.follow_up:
            return await _answer_follow_up(http, request)
        if request.task:
            return await super().answer(http, request, received)
        if not request.server and not self._advised:
            self._advised = True
            log.warning(_NO_RELAY)
        with self.services.flights.admit(http) as flight, ExitStack() as cleanup:
            exchange = await self.prepare(http, request, received)
            await self._claim(http, request, exchange)
            pipeline = exchange.recording.pipeline
            if isinstance(pipeline.writer, RelayWriter):
                stream = RelayStream(http.send, pipeline, pipeline.writer, self._relay, self._names)
                http.send = cleanup.enter_context(closing(stream))
                http.needs_task = stream.may_wait
            return await exchange.run(flight)

    async def _claim(self, http: Http, request: LibreChatRequest, exchange: Exchange) -> None:
        claim = Claim.of(request, exchange.recording.reply)
        await self._claims.take(claim)

        async def before_error() -> None:
            status = exchange.refusal[0] if exchange.refusal else 500
            if not exchange.reached or (status < 500 and status != 408):
                await self._claims.release(claim)
            else:
                await self._claims.note_failure(claim)

        http.send = _before_error(http.send, before_error)


def _before_error(send: Send, action: Callable[[], Awaitable[None]]) -> Send:
    """The claim is settled ahead of the status, since a retry may follow that at once."""

    async def guarded(message: Message) -> None:
        if message.get("status", 200) != 200:
            await action()
        await send(message)

    return guarded


async def _answer_follow_up(http: Http, request: ChatRequest) -> None:
    """An empty reply ends LibreChat's loop. It needs no state, so any replica can give it."""
    http.logged["outcome"] = "follow_up"
    envelope = new_envelope(secrets.token_hex(12), int(time.time()), request.model)
    chunks = chunk(envelope, {"role": "assistant", "content": ""}), chunk(envelope, {}, 0, "stop")
    stream = b"".join(map(sse.encode, chunks)) + sse.DONE
    if request.stream:
        await http.respond(200, stream, {"content-type": "text/event-stream; charset=utf-8"})
    else:
        await http.respond_json(200, assemble(stream, envelope))


@asynccontextmanager
async def open_librechat(services: Services) -> AsyncIterator[tuple[ChatRoute, ASGIApp]]:
    relay = Relay(services.store, services.flights)
    names = Names(services.store, services.config)
    app = RelayApp(services, relay, names)
    try:
        yield LibreChatRoute(services, relay, names), app
    finally:
        await app.close()
