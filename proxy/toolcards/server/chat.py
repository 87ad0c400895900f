"""A chat request: reading it, rebuilding its history, and setting up the exchange."""

import asyncio
import random
import time

from toolcards import markup
from toolcards.backends.routing import Backend
from toolcards.jsontext import dumps, loads, without
from toolcards.model.request import ChatRequest, Incoming, RequestError
from toolcards.protocols.encoder import Setting, View
from toolcards.protocols.openai_chat.chunks import new_envelope
from toolcards.protocols.openai_chat.encoder import ChatWriter
from toolcards.protocols.registry import READERS
from toolcards.runs.pipeline import Pipeline
from toolcards.runs.rebuild import Outgoing, Rebuild
from toolcards.runs.recording import PROMPT_KEPT, RebuildReport, Recording, mint_card_id
from toolcards.runs.run import Exchange
from toolcards.server.http import Http
from toolcards.server.passthrough import forward
from toolcards.server.services import Services
from toolcards.store.rows import ReplyRow

# A history of more bytes is rebuilt on a thread, so that other streams keep flowing.
_LARGE_BODY = 256 * 1024


class ChatRoute:
    """Serves one view. A view that needs I/O of its own around a turn overrides `answer`."""

    def __init__(self, services: Services, view: View) -> None:
        self.services = services
        self.view = view

    async def __call__(self, http: Http) -> None:
        await self.answer(http, *await self._read(http))

    async def count_tokens(self, http: Http) -> None:
        """Anthropic's count, of the history that the upstream would really be sent."""
        request, raw = await self._read(http)
        backend = await self.services.backends.choose(request.model, http.headers, http.key)
        if backend.settings.api != "anthropic":
            message = "This model's upstream speaks chat completions, which cannot count tokens."
            raise RequestError(404, "not_found", message)
        outgoing = await self._rebuild(request, backend, http.tenant(request.user), len(raw))
        body = dumps(without(loads(outgoing.body), "stream", "max_tokens"))
        await forward(self.services, http, backend, "messages/count_tokens", body)

    async def _read(self, http: Http) -> tuple[ChatRequest, bytes]:
        config = self.services.config
        body, raw = await http.json(config.limits)
        incoming = Incoming(body, raw, http.headers, http.query, config.default_model)
        request = self.view.read(incoming)
        if request.task and config.task_model:
            request.model, request.raw = config.task_model, None
            request.body = {**request.body, "model": config.task_model}
        http.logged.update(view=self.view.name, model=request.model)
        return request, raw

    async def answer(self, http: Http, request: ChatRequest, received: bytes) -> None:
        with self.services.flights.admit(http) as flight:
            exchange = await self.prepare(http, request, received)
            await exchange.run(flight)

    async def prepare(self, http: Http, request: ChatRequest, received: bytes) -> Exchange:
        """Everything short of contacting the backend."""
        services, key = self.services, http.key
        backend = await services.backends.choose(request.model, http.headers, key)
        tenant = http.tenant(request.user)
        outgoing = await self._rebuild(request, backend, tenant, len(received))
        # Ids in the order of time lie together in the store's indexes. This one is no secret.
        token = f"{time.time_ns() >> 20:011x}{random.getrandbits(52):013x}"
        reply = ReplyRow(
            id=f"reply_{token}",
            tenant=tenant,
            user_id=request.user,
            conversation=outgoing.conversation or f"chat_{token}",
            model=request.model,
            view=self.view.name,
            prompt=outgoing.prompt[:PROMPT_KEPT],
            context=outgoing.context,
            started_at=time.time(),
            owner=services.store.peers.me,
        )
        services.activity.note_rebuild(
            RebuildReport(reply.id, outgoing.changes, received, outgoing.body)
        )
        pipeline = self._pipeline(request, backend, token)
        recording = Recording(reply, outgoing.prompt, pipeline, services.store, services.metrics)
        headers = {
            **backend.headers(http.headers, key),
            **backend.session_headers(http, request, tenant),
            "content-type": "application/json",
            "accept": "text/event-stream, application/json",
            "x-request-id": http.id,
        }
        http.logged.update(upstream=backend.settings.name, repairs=len(outgoing.changes))
        return Exchange(services, self.view, request, backend, headers, outgoing.body, recording)

    async def _rebuild(
        self, request: ChatRequest, backend: Backend, tenant: str, size: int
    ) -> Outgoing:
        store, limits = self.services.store, self.services.config.limits
        large = size > _LARGE_BODY
        start = request, backend.settings, tenant
        rebuild = await asyncio.to_thread(Rebuild, *start) if large else Rebuild(*start)
        known = await store.recall(
            tenant, request.conversation, rebuild.card_ids, rebuild.fingerprints
        )
        if large:
            outgoing = await asyncio.to_thread(rebuild.finish, known, limits)
        else:
            outgoing = rebuild.finish(known, limits)
        if outgoing.finished:
            store.fill_results(outgoing.finished)
        for change in outgoing.changes:
            self.services.metrics.history_repairs.labels(change.kind).inc()
        return outgoing

    def _pipeline(self, request: ChatRequest, backend: Backend, token: str) -> Pipeline:
        config, upstream = self.services.config, backend.settings
        envelope = new_envelope(token, int(time.time()), request.model)
        setting = Setting(envelope, upstream.api, config.tools)
        writer = ChatWriter(setting) if request.task else self.view.writer(request, setting)
        reader = READERS[upstream.api](envelope, markup.grammar(upstream.dialects))
        if isinstance(choices := request.body.get("n"), int) and choices > 1:
            reader.choices_asked = choices
        return Pipeline(reader, writer, config.limits, mint_card_id)
