"""A chat request: loading it, starting its run, and attaching its response."""

import time
from codecs import BOM_UTF8
from collections.abc import Awaitable
from contextlib import closing, nullcontext
from functools import partial

from toolcards.jsontext import dumps
from toolcards.model.events import End, Event, Start, TextDelta
from toolcards.model.request import Incoming, Request
from toolcards.model.session import Session
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.view import View
from toolcards.runs.launch import launch
from toolcards.runs.streams import CLIENT_LEFT, Stream
from toolcards.runs.turn import LARGE_BODY, Turn, work_on
from toolcards.server.http import Http, parse_body, rename_user
from toolcards.server.passthrough import forward
from toolcards.server.response import Response
from toolcards.server.services import Services


class ChatRoute:
    """Serves one view. A client that needs I/O of its own around a turn has a subclass."""

    def __init__(self, services: Services, view: View) -> None:
        self.services = services
        self.view = view

    async def __call__(self, http: Http) -> None:
        # In two steps, so that nothing holds the request while its reply streams.
        await (await self._take_in(http))

    async def count_tokens(self, http: Http) -> None:
        """The count of the history that the upstream would really be sent."""
        turn = await self._turn(http, *await self._load(http, await self._body(http)))
        outgoing = turn.dump(await turn.rebuild_history(), Session())
        await forward(self.services, http, turn.backend, turn.backend.api.dump_count(outgoing))

    async def begin(self, http: Http, request: Request, received: bytes) -> Awaitable[None]:
        """Start the reply, and return what waits for its end."""
        stream = self.services.streams.admit()
        try:
            http.socket.on_close(partial(stream.cancel, CLIENT_LEFT))
            return await self.start(http, await self._turn(http, request, received), stream)
        except BaseException:
            stream.close()
            raise

    async def start(self, http: Http, turn: Turn, stream: Stream) -> Awaitable[None]:
        if turn.is_local_task and not self.services.config.task_model:
            events: list[Event] = [Start(), TextDelta(self.view.answer_task(turn.request))]
            return _answer_locally(await self.response(http, turn), events, stream)
        history = await turn.rebuild_history()
        question = turn.next_question(history)
        response = await self.response(http, turn)
        if question:
            return _answer_locally(response, question, stream)
        run = await launch(turn, history, stream, response)
        http.logged.update(upstream=turn.backend.settings.name, repairs=len(history.changes))
        http.socket.on_close(run.client_left)
        return response.done

    async def response(self, http: Http, turn: Turn) -> Response:
        heartbeat_seconds = self.services.config.limits.heartbeat_seconds
        return Response(http, self.view, self.encoder(turn), heartbeat_seconds)

    def encoder(self, turn: Turn) -> Encoder:
        request, api, styles = turn.request, turn.backend.api.name, self.services.config.tools
        options = EncoderOptions(
            turn.token, int(time.time()), request.model, request.stream, api, styles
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

        request = await work_on(raw, load)
        if request.task and config.task_model:
            request.model = config.task_model
        http.logged.update(view=self.view.name, model=request.model)
        return request, raw

    async def _turn(self, http: Http, request: Request, received: bytes) -> Turn:
        services, caller = self.services, http.caller
        backend = await services.backends.choose(request.model, caller)
        return Turn(services.runtime, backend, caller, request, self.view.name, received)


async def _answer_locally(response: Response, events: list[Event], stream: Stream) -> None:
    """A reply that the proxy gives by itself. It is not stored."""
    with closing(stream):
        response.send(events)
        await response.flush(hurried=True)
        await response.finish(End(), reached=False, cards=0)
        await response.done
