"""`model_upstream`: an agent's calls of its model get their key here, and are counted."""

import asyncio
import secrets
import socket
from collections import Counter
from collections.abc import Iterable
from hmac import compare_digest

import aiohttp
from aiohttp import web

from toolcards import markup
from toolcards.backends.http import HttpBackend, read_some
from toolcards.jsontext import dumps, load_object, member
from toolcards.model.caller import Caller
from toolcards.model.events import Event, Usage
from toolcards.model.limits import Limits
from toolcards.protocols.api import JSON_BODY, Outgoing
from toolcards.protocols.decoder import DecoderOptions

_CHAT_ROUTES = {"openai": "chat/completions", "responses": "responses", "anthropic": "messages"}
# Any other route could read what other sessions have stored under the same key.
_OTHER_ROUTES = {("GET", "models"), ("POST", "messages/count_tokens")}
_MOST_AT_ONCE = 16


class Gateway:
    """For one process of one session."""

    def __init__(self, upstream: HttpBackend, limits: Limits) -> None:
        self.upstream = upstream
        self.token = f"tc-{secrets.token_hex(24)}"
        self._limits = limits
        self._counts = Counter[str]()
        self._at_once = asyncio.Semaphore(_MOST_AT_ONCE)
        self._web = web.Server(self._serve, access_log=None, handler_cancellation=True)
        self._server: asyncio.Server | None = None

    async def serve(self, listener: socket.socket) -> None:
        self._server = await asyncio.get_running_loop().create_server(self._web, sock=listener)

    async def close(self) -> None:
        if self._server:
            self._server.close()
        await self._web.shutdown(0.1)

    def take_counts(self) -> Counter[str]:
        """The tokens since the last call, and how many requests are `uncounted`."""
        counts, self._counts = self._counts, Counter()
        return counts

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        caller = Caller({name.lower(): value for name, value in request.headers.items()})
        if not any(compare_digest(ascii(key), ascii(self.token)) for key in caller.keys):
            return _error(401, "This needs the token of the agent's session.")
        settings, route = self.upstream.settings, request.path.removeprefix("/v1/")
        is_chat = (request.method, route) == ("POST", _CHAT_ROUTES[settings.api])
        if not is_chat and (request.method, route) not in _OTHER_ROUTES:
            return _error(404, f"model_upstream takes /v1/{_CHAT_ROUTES[settings.api]}.")
        async with self._at_once:
            body = await request.clone(client_max_size=self._limits.request_bytes).read()
            if is_chat and settings.api == "openai" and settings.stream_usage:
                body = await asyncio.to_thread(_asking_for_usage, body)
            query = request.rel_url.raw_query_string
            outgoing = Outgoing(route, body, request.method, query, headers=dict(JSON_BODY))
            response = web.StreamResponse()
            try:
                async with self.upstream.request(outgoing, caller) as answer:
                    await self._pass_on(answer, request, response, counted=is_chat)
            except (aiohttp.ClientError, ConnectionError) as error:
                if not response.prepared:
                    return _error(502, self.upstream.unreachable(error))
                if request.transport:  # a reply that was cut must not look whole
                    request.transport.abort()
            return response

    async def _pass_on(
        self,
        answer: aiohttp.ClientResponse,
        request: web.BaseRequest,
        response: web.StreamResponse,
        *,
        counted: bool,
    ) -> None:
        upstream, most = self.upstream, self._limits.frame_bytes
        response.set_status(answer.status)
        response.headers.update(upstream.returned(answer.headers))
        response.content_type = answer.content_type
        await response.prepare(request)
        if not (answer.ok and counted):
            await response.write(upstream.scrubber.error(await read_some(answer, most)))
            return
        decoder = upstream.api.decoder(DecoderOptions(markup.grammar(()), most))
        decoder.open(answer.content_type)
        scrubber, usage = upstream.scrubber.stream(most), None
        self._counts["uncounted"] += 1
        counts = self._counts
        # Tokens are counted before the agent sees them, since it may end its turn at once.
        async for data in answer.content.iter_any():
            usage = self._count(counts, usage, decoder.feed(data))
            if answer.content.at_eof():
                decoder.body_ended = True
                usage = self._count(counts, usage, decoder.finish())
            await response.write(scrubber.feed(data))
        decoder.body_ended = True
        self._count(counts, usage, decoder.finish())
        await response.write(scrubber.finish())

    def _count(
        self, opening: Counter[str], counted: Usage | None, events: Iterable[Event]
    ) -> Usage | None:
        """A reply reports its counts so far, perhaps more than once."""
        for usage in (event for event in events if isinstance(event, Usage)):
            opening["uncounted"] -= not counted
            self._counts.update(_tokens(usage) - _tokens(counted or Usage()))
            counted = usage
        return counted


def usage_of(counts: Counter[str]) -> Usage:
    return Usage(
        input_tokens=counts["input"],
        output_tokens=counts["output"],
        cached_tokens=counts["cached"],
        complete=not counts["uncounted"],
    )


def _tokens(usage: Usage) -> Counter[str]:
    counts = usage.input_tokens, usage.output_tokens, usage.cached_tokens
    return Counter({n: c or 0 for n, c in zip(("input", "output", "cached"), counts, strict=True)})


def _asking_for_usage(body: bytes) -> bytes:
    asked = load_object(body) or {}
    options = member(asked, "stream_options")
    if not asked.get("stream") or options.get("include_usage"):
        return body
    return dumps({**asked, "stream_options": {**options, "include_usage": True}})


def _error(status: int, message: str) -> web.Response:
    body = {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    return web.json_response(body, status=status)
