"""The AI SDK's route, whose resumable turns an app can rejoin and stop."""

from collections.abc import Awaitable

from toolcards.model.request import RequestError, bad_request
from toolcards.protocols.ai_sdk.encoder import UiMessageEncoder, error_frames
from toolcards.protocols.ai_sdk.view import AiSdkView
from toolcards.runs.routed import RoutedRequest
from toolcards.runs.slots import Slot
from toolcards.server.broadcast import LOST, Broadcast, Broadcasts, name_for
from toolcards.server.chat import ChatRoute
from toolcards.server.http import Http
from toolcards.server.services import Services
from toolcards.store.responses import Kept

_METHODS = {"stream": "GET", "stop": "POST"}


class AiSdkRoute(ChatRoute):
    has_paths_below = True

    def __init__(self, services: Services) -> None:
        super().__init__(services, AiSdkView())
        self._broadcasts = Broadcasts(services)

    async def start(self, http: Http, routed: RoutedRequest, slot: Slot) -> Awaitable[None]:
        if http.query.get("resumable") != "true":
            return await super().start(http, routed, slot)
        if not (chat := routed.request.body.get("id") or routed.request.conversation):
            raise bad_request("A resumable turn needs the chat's `id`.")
        kept = Kept(routed.token, name_for(http, self.view.name, str(chat)))
        encoder = self.encoder(routed)
        assert isinstance(encoder, UiMessageEncoder)
        broadcast = Broadcast(self.services.store, kept, encoder, lambda: None)
        return self._read(http, await self._broadcasts.start(http, routed, slot, broadcast))

    async def below(self, http: Http, path: str, *, is_shared: bool) -> bool:
        chat, _, action = path.rpartition("/")
        if not (chat and (method := _METHODS.get(action))):
            return False
        if http.scope["method"] != method:
            raise RequestError(405, "wrong_method", f"Use {method} here.", {"allow": method})
        found = await self._broadcasts.find(name_for(http, self.view.name, chat))
        kept = found[0] if found and found[1] else None
        if kept and action == "stream":
            await self._read(http, kept)
            return True
        if kept:
            await self._broadcasts.stop(http, kept)
        await http.start(204, {})
        await http.send({"type": "http.response.body", "body": b""})
        return True

    async def _read(self, http: Http, kept: Kept) -> None:
        headers = UiMessageEncoder.headers
        await self._broadcasts.read(http, kept, 0, headers, lambda _: error_frames(LOST))
