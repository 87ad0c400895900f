"""The Responses route: `previous_response_id`, retrieval, `background`, rejoining and cancel.

Each response is kept with the input that it added. One that follows it is given the whole input
again, and from there on is like any other request.
"""

import asyncio
import dataclasses
import re
from collections.abc import Awaitable
from functools import partial

from toolcards.jsontext import Json
from toolcards.model.events import End
from toolcards.model.request import Request, RequestError, bad_request
from toolcards.protocols.responses.encoder import ResponseEncoder, lost_frame
from toolcards.protocols.responses.load import ResponsesRequest, load_after
from toolcards.protocols.responses.view import ResponsesView
from toolcards.runs.routed import RoutedRequest
from toolcards.runs.slots import Slot
from toolcards.server.broadcast import LOST, Broadcast, Broadcasts, name_for
from toolcards.server.chat import ChatRoute
from toolcards.server.http import Http
from toolcards.server.response import Response
from toolcards.server.services import Services
from toolcards.store import responses
from toolcards.store.responses import Kept
from toolcards.store.store import Store

_NOT_IN_BACKGROUND = "Only a response that was made with `background` can be {}."


class ResponsesRoute(ChatRoute):
    has_paths_below = True

    def __init__(self, services: Services) -> None:
        super().__init__(services, ResponsesView())
        self._broadcasts = Broadcasts(services)

    async def begin(self, http: Http, request: Request, received: bytes) -> Awaitable[None]:
        assert isinstance(request, ResponsesRequest)
        if previous := request.previous_response:
            if not (found := await self._broadcasts.find(self._name(http, previous))):
                message = f"Previous response with id {previous!r} not found."
                raise RequestError(400, "previous_response_not_found", message)
            if found[1]:
                raise RequestError(409, "response_in_progress", "That response has not ended yet.")
            store, most = self.services.store, self.services.config.limits.request_bytes
            earlier = await store.run_or_refuse(partial(responses.documents_up_to, last=previous))
            request = await asyncio.to_thread(load_after, request, earlier, most)
        return await super().begin(http, request, received)

    async def start(self, http: Http, routed: RoutedRequest, slot: Slot) -> Awaitable[None]:
        request = routed.request
        assert isinstance(request, ResponsesRequest)
        if not request.background:
            return await super().start(http, routed, slot)
        streaming = dataclasses.replace(routed, request=dataclasses.replace(request, stream=True))
        keeper = self._keeper(http, streaming)
        broadcast = Broadcast(self.services.store, keeper.kept, keeper.encoder, keeper.document)
        kept = await self._broadcasts.start(http, routed, slot, broadcast)
        if request.stream:
            return self._read(http, kept, 0)
        return http.respond_json(200, keeper.encoder.so_far())

    async def response(self, http: Http, routed: RoutedRequest) -> Response:
        if routed.request.body.get("store") is False:
            return await super().response(http, routed)
        return _KeptResponse(http, self, self._keeper(http, routed))

    async def below(self, http: Http, path: str, *, is_shared: bool) -> bool:
        response_id, _, action = path.partition("/")
        if not response_id.startswith("resp_"):
            return False
        found = await self._broadcasts.find(self._name(http, response_id))
        if not found:
            apis = (backend.api.name for backend in self.services.backends.all)
            if is_shared and any(api in self.view.served_by for api in apis):
                return False
            raise RequestError(
                404, "not_found", f"Response with id {response_id[:80]!r} not found."
            )
        (kept, is_running), asked = found, (http.scope["method"], action)
        if asked == ("GET", "") and http.query.get("stream") == "true":
            await self._rejoin(http, kept)
            return True
        if asked == ("POST", "cancel"):
            _need_background(kept, "cancelled")
            if is_running:
                await self._broadcasts.stop(http, kept)
                kept, is_running = await self._broadcasts.find(kept.name) or found
        elif asked != ("GET", ""):
            raise RequestError(404, "not_found", "A response can be retrieved or cancelled here.")
        await http.respond_json(200, _standing(kept, is_running))
        return True

    async def _rejoin(self, http: Http, kept: Kept) -> None:
        _need_background(kept, "streamed again")
        after = http.query.get("starting_after", "-1")
        if not re.fullmatch(r"-1|[0-9]{1,9}", after):
            raise bad_request("`starting_after` must be the sequence_number of an event.")
        await self._read(http, kept, int(after) + 1)

    async def _read(self, http: Http, kept: Kept, position: int) -> None:
        await self._broadcasts.read(http, kept, position, {}, partial(lost_frame, LOST))

    def _name(self, http: Http, response_id: str) -> str:
        return name_for(http, self.view.name, response_id)

    def _keeper(self, http: Http, routed: RoutedRequest) -> "_Keeper":
        encoder, request = self.encoder(routed), routed.request
        assert isinstance(encoder, ResponseEncoder)
        assert isinstance(request, ResponsesRequest)
        previous = request.previous_response or None
        kept = Kept(encoder.id, self._name(http, encoder.id), previous=previous)
        return _Keeper(kept, encoder, request.own_input)


@dataclasses.dataclass
class _Keeper:
    kept: Kept
    encoder: ResponseEncoder
    input: list[Json]

    def document(self) -> Json:
        return {"input": self.input, "response": self.encoder.so_far()}


class _KeptResponse(Response):
    def __init__(self, http: Http, route: ChatRoute, keeper: _Keeper) -> None:
        heartbeat_seconds = route.services.config.limits.heartbeat_seconds
        super().__init__(http, route.view, keeper.encoder, heartbeat_seconds)
        self._store: Store = route.services.store
        self._keeper = keeper
        self._turn_id = ""

    def follows(self, turn_id: str) -> None:
        self._turn_id = turn_id

    async def last_frames(self, end: End) -> bytes:
        """The app can follow it as soon as it has them."""
        frames, keeper = await super().last_frames(end), self._keeper
        kept = keeper.kept._replace(reply_id=self._turn_id, document=keeper.document())
        self._store.queue.submit(partial(responses.save, kept=kept))
        await self._store.queue.flush()
        return frames


def _need_background(kept: Kept, for_being: str) -> None:
    if not _standing(kept, False).get("background"):
        raise bad_request(_NOT_IN_BACKGROUND.format(for_being))


def _standing(kept: Kept, is_running: bool) -> Json:
    response: Json = (kept.document or {})["response"]
    if is_running or not kept.owner:
        return response
    return {**response, "status": "failed", "error": {"code": "server_error", "message": LOST}}
