"""LibreChat's route: one backend request for each turn, with the relay at its side."""

import logging
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from starlette.types import ASGIApp

from toolcards.clients.librechat import order
from toolcards.clients.librechat.claims import Claim, Claims
from toolcards.clients.librechat.encoder import RelayEncoder
from toolcards.clients.librechat.load import LibreChatRequest
from toolcards.clients.librechat.mcp_server import RelayApp
from toolcards.clients.librechat.names import Names
from toolcards.clients.librechat.recall import replies_that_called
from toolcards.clients.librechat.relay import Relay
from toolcards.clients.librechat.response import ClaimedResponse, RelayResponse
from toolcards.clients.librechat.view import LibreChatView
from toolcards.model.events import End, Start
from toolcards.model.request import Request, RequestError
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.openai_chat.encoder import ChatEncoder
from toolcards.runs.recording import may_have_run
from toolcards.runs.routed import RoutedRequest, new_token, work_on
from toolcards.runs.slots import Slot
from toolcards.server.chat import ChatRoute
from toolcards.server.http import Http
from toolcards.server.response import STREAM_HEADERS, Response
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
        # By reply id, the claims of the turns that have no run yet.
        self._starting: dict[str, Claim] = {}

    async def begin(self, http: Http, request: Request, received: bytes) -> Awaitable[None]:
        assert isinstance(request, LibreChatRequest)
        if request.follow_up:
            return _answer_follow_up(http, request)
        if not (request.server or request.task or self._advised):
            self._advised = True
            log.warning(_NO_RELAY)
        return await super().begin(http, request, received)

    async def start(self, http: Http, routed: RoutedRequest, slot: Slot) -> Awaitable[None]:
        routed = await self._in_order(routed)
        try:
            return await super().start(http, routed, slot)
        except RequestError:
            if claim := self._starting.get(routed.reply_id):
                await self._claims.release(claim)
            raise
        finally:
            self._starting.pop(routed.reply_id, None)

    async def _in_order(self, routed: RoutedRequest) -> RoutedRequest:
        request = routed.request
        assert isinstance(request, LibreChatRequest)
        messages = request.body["messages"]
        if not (found := order.find_merged(messages)):
            return routed
        ids = [call_id for merged in found for call_id in merged.call_ids]
        store = self.services.store
        if stored := await replies_that_called(store, routed.tenant, request.conversation, ids):
            ordered = await work_on(
                routed.is_large,
                lambda: request.with_messages(order.in_order(messages, found, stored)),
            )
            return replace(routed, request=ordered)
        return routed

    async def response(self, http: Http, routed: RoutedRequest) -> Response:
        request = routed.request
        assert isinstance(request, LibreChatRequest)
        if request.task:
            return await super().response(http, routed)
        claim = await self._claims.take(Claim.of(request, routed.tenant, routed.reply_id))
        self._starting[routed.reply_id] = claim
        encoder, heartbeat = self.encoder(routed), self.services.config.limits.heartbeat_seconds
        may_ask = routed.backend.api.asks_approval and routed.backend.settings.permissions == "ask"
        common = http, self.view, encoder, heartbeat, partial(self._settle, claim)
        if isinstance(encoder, RelayEncoder):
            return RelayResponse(*common, self._relay, self._names, may_ask=may_ask)
        return ClaimedResponse(*common)

    async def _settle(self, claim: Claim, end: End, reached: bool) -> None:
        if reached and may_have_run(end):
            await self._claims.note_failure(claim)
        else:
            await self._claims.release(claim)


async def _answer_follow_up(http: Http, request: Request) -> None:
    """An empty reply ends LibreChat's loop. It needs no state, so any replica can give it."""
    http.logged["outcome"] = "follow_up"
    options = EncoderOptions(new_token(), int(time.time()), request.model, request.stream, "", {})
    encoder = ChatEncoder(options)
    stream = encoder.encode(Start()) + encoder.encode(End("stop"))
    if request.stream:
        await http.respond(200, stream, STREAM_HEADERS)
    else:
        await http.respond_json(200, encoder.document())


@asynccontextmanager
async def open_librechat(services: Services) -> AsyncIterator[tuple[ChatRoute, ASGIApp]]:
    relay = Relay(services.store, services.slots.overdue)
    names = Names(services.store, services.config)
    app = RelayApp(services, relay, names)
    try:
        yield LibreChatRoute(services, relay, names), app
    finally:
        await app.close()
