"""A chat request: loading it, starting its run, and attaching its response."""

import time
from codecs import BOM_UTF8
from collections.abc import Awaitable
from contextlib import closing, nullcontext
from functools import partial

from toolcards.history.memory import tenant_of
from toolcards.jsontext import dumps
from toolcards.model.events import End, Start, TextDelta
from toolcards.model.request import Incoming, Request
from toolcards.model.session import Session
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.view import View
from toolcards.runs import turns
from toolcards.runs.recall import recall
from toolcards.runs.routed import LARGE_BODY, RoutedRequest, work_on
from toolcards.runs.slots import CLIENT_LEFT, Slot
from toolcards.server.http import Http, parse_body, rename_user
from toolcards.server.passthrough import forward
from toolcards.server.response import Response
from toolcards.server.services import Services


class ChatRoute:
    """Serves one view. A client that needs I/O of its own around a turn has a subclass."""

    has_paths_below = False

    def __init__(self, services: Services, view: View) -> None:
        self.services = services
        self.view = view

    async def __call__(self, http: Http) -> None:
        # In two steps, so that nothing holds the request while its reply streams.
        await (await self._take_in(http))

    async def below(self, http: Http, path: str, *, is_shared: bool) -> bool:
        """Serve a path below its own, if it has that. An upstream may have a shared path too."""
        return False

    async def count_tokens(self, http: Http) -> None:
        """The count of the history that the upstream would really be sent."""
        runs, loaded = self.services.runs, await self._load(http, await self._body(http))
        routed = await self._route(http, *loaded)
        found = await (await recall(runs, routed)).whole(runs)
        outgoing = routed.dump(await found.history(runs), Session())
        await forward(self.services, http, routed.backend, routed.backend.api.dump_count(outgoing))

    async def begin(self, http: Http, request: Request, received: bytes) -> Awaitable[None]:
        """Start the reply, and return what waits for its end."""
        slot = self.services.slots.admit()
        try:
            http.socket.on_close(partial(slot.cancel, CLIENT_LEFT))
            return await self.start(http, await self._route(http, request, received), slot)
        except BaseException:
            slot.close()
            raise

    async def start(self, http: Http, routed: RoutedRequest, slot: Slot) -> Awaitable[None]:
        response = await self.response(http, routed)
        if routed.is_local_task and not self.services.config.task_model:
            return _answer_locally(response, self.view.answer_task(routed.request), slot)
        if run := await turns.take(self.services.runs, routed, slot, response):
            http.logged.update(upstream=routed.backend.settings.name, repairs=run.repairs)
            http.socket.on_close(run.unattended)
        return response.done

    async def response(self, http: Http, routed: RoutedRequest) -> Response:
        heartbeat_seconds = self.services.config.limits.heartbeat_seconds
        return Response(http, self.view, self.encoder(routed), heartbeat_seconds)

    def encoder(self, routed: RoutedRequest) -> Encoder:
        request, api, styles = routed.request, routed.backend.api.name, self.services.config.tools
        options = EncoderOptions(
            routed.token, int(time.time()), request.model, request.stream, api, styles
        )
        return self.view.encoder(request, options)

    async def _take_in(self, http: Http) -> Awaitable[None]:
        raw = await self._body(http)
        async with self.services.intake.place() if len(raw) > LARGE_BODY else nullcontext():
            return await self.begin(http, *await self._load(http, raw))

    async def _body(self, http: Http) -> bytes:
        return (await http.body(self.services.config.limits.request_bytes)).removeprefix(BOM_UTF8)

    async def _load(self, http: Http, raw: bytes) -> tuple[Request, bytes]:
        config, http.caller.protocol = self.services.config, self.view.protocol

        def load() -> Request:
            body = parse_body(raw, config.limits.json_depth)
            user = http.caller.signed_user
            sent = dumps(body) if user and rename_user(body, user) else raw
            incoming = Incoming(body, sent, http.headers, http.query, config.default_model)
            return self.view.load_request(incoming)

        request = await work_on(len(raw) > LARGE_BODY, load)
        if request.task and config.task_model:
            request.model = config.task_model
        http.logged.update(view=self.view.name, model=request.model)
        return request, raw

    async def _route(self, http: Http, request: Request, received: bytes) -> RoutedRequest:
        caller = http.caller
        backend = await self.services.backends.choose(request.model, caller)
        tenant = tenant_of(caller.keys, request.user)
        return RoutedRequest(backend, caller, tenant, request, self.view.name, received)


async def _answer_locally(response: Response, text: str, slot: Slot) -> None:
    """A reply that the proxy gives by itself. It is not stored."""
    with closing(slot):
        response.send([Start(), TextDelta(text)])
        await response.flush(hurried=True)
        await response.finish(End(), reached=False, cards=0)
        await response.done
