"""A backend behind HTTP. A turn's request is sent once and never again, since it may run tools."""

import asyncio
import errno
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

import aiohttp
from yarl import URL

from toolcards import markup
from toolcards.backends.backend import Backend, Listing, SessionLostError, Sink
from toolcards.backends.connection import BrokenResponseError, ClosedError, Connection
from toolcards.backends.dialer import Dialer, refused_by_proxy
from toolcards.backends.pool import Pool, UnreachableError
from toolcards.backends.release import ReleaseTimer
from toolcards.backends.scrubber import Scrubber
from toolcards.config.keys import Keys
from toolcards.model.caller import Caller
from toolcards.model.events import ErrorResponse, Failure
from toolcards.model.limits import Limits
from toolcards.model.request import NO_RETRY
from toolcards.protocols.api import HttpApi, Outgoing
from toolcards.protocols.causes import cause
from toolcards.protocols.decoder import Decoder, DecoderOptions, invalid
from toolcards.protocols.upstream import Upstream

# A page from an upstream must not run as the proxy's own, which is the viewer's origin.
SANDBOX = {"content-security-policy": "sandbox"}
_FORWARDED = ("traceparent", "tracestate", "user-agent")
# These name something of the key's owner, so they go only with the caller's own key.
_ACCOUNT_HEADERS = ("openai-organization", "openai-project", "x-hermes-session-id")
_RETURNED = re.compile(
    r"retry-after(-ms)?|x-should-retry|request-id|www-authenticate|(x|anthropic)-ratelimit-.*"
    r"|x-(\w+-)?session-id"
)
# After these an agent may have run. A 503 or 529 says that the request was turned away.
_MAY_HAVE_RUN = (408, 500, 502, 504)
_PROXY_REFUSED = 407
_MODELS_SECONDS = 15.0


class HttpBackend(Backend):
    """Turns go through the small client in `connection`, and other requests through aiohttp."""

    api: HttpApi

    def __init__(
        self,
        settings: Upstream,
        api: HttpApi,
        keys: Keys,
        limits: Limits,
        client: aiohttp.ClientSession,
    ) -> None:
        self._base = base = URL(settings.url)
        key, proxy = keys.upstreams.get(settings.name, ""), keys.proxies.get(settings.name, "")
        scrubber = Scrubber(keys.secrets, [base.raw_query_string, *base.query.values()])
        super().__init__(settings, api, scrubber)
        self._key = key
        self._session_header = settings.session_header.lower()
        self._limits = limits
        self._client = client
        self._grammar = markup.grammar(settings.dialects)
        self._proxy = URL(proxy) if proxy else None
        self._pool = Pool(
            settings.name,
            Dialer(base, self._proxy),
            limits.connect_seconds,
            reuse=settings.reuse_connections,
        )
        self._forwarded = (
            *_FORWARDED,
            *api.forwarded_headers,
            *(() if key else _ACCOUNT_HEADERS),
            *(name.lower() for name in settings.forward_headers),
        )

    async def run(self, outgoing: Outgoing, caller: Caller, sink: Sink) -> None:
        while outgoing.then:
            answer = await self.ask(outgoing, caller)
            outgoing = outgoing.then(answer.body if 200 <= answer.status < 300 else b"")
        options = DecoderOptions(self._grammar, self._limits.frame_bytes, outgoing.expected)
        decoder, connection, failure = self.api.decoder(options), None, None
        try:
            connection = await self._pool.connection()
            if not sink.cancelled:
                sink.sending()
                await self._post(connection, outgoing, caller)
                failure = await self._read_reply(connection, decoder, sink)
                while decoder.body_ended and (route := decoder.status_route()):
                    answer = await self.ask(Outgoing(route, method="GET"), caller)
                    sink.send(decoder.read_status(answer.status, answer.body))
        except UnreachableError as error:
            failure = Failure("upstream_unreachable", self.unreachable(error.__cause__))
        except BrokenResponseError as error:
            if not (isinstance(error, ClosedError) and connection and connection.status):
                failure = Failure("upstream_cut", self.unreachable(error))
        except asyncio.CancelledError:
            sink.send(decoder.finish(sink.cancelled))
            raise
        finally:
            if connection and decoder.succeeded:
                self._pool.give_back(connection)
            elif connection:
                self._pool.discard(connection)
        sink.send(decoder.finish(sink.cancelled or failure))

    async def models(self, caller: Caller) -> Listing:
        asking = self.api.dump_models_request()
        if asking is None:
            return self.unlisted_models()
        listing = await self.ask(asking, caller)
        listing.models = self.api.load_models(listing.body) if listing.status == 200 else None
        if listing.models is None:
            listing.body = self.scrubber.error(listing.body)
        return listing

    async def ask(self, outgoing: Outgoing, caller: Caller) -> Listing:
        """The whole answer to a short request that is no turn."""
        try:
            async with asyncio.timeout(_MODELS_SECONDS), self.request(outgoing, caller) as response:
                body = await read_some(response, self._limits.frame_bytes)
        except (aiohttp.ClientError, TimeoutError) as error:
            return Listing(0, self.unreachable(error).encode(), {}, None)
        headers = {**self.returned(response.headers), "content-type": response.content_type}
        return Listing(response.status, self.scrubber.reply(body), headers, None)

    async def close(self) -> None:
        self._pool.close()

    @asynccontextmanager
    async def request(
        self, outgoing: Outgoing, caller: Caller
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Any request that is not a turn."""
        async with (
            self._session() as client,
            client.request(
                outgoing.method,
                URL(f"{self._base.origin()}{self._target(outgoing)}", encoded=True),
                data=outgoing.body or None,
                headers={**self._headers(caller), **outgoing.headers},
                allow_redirects=False,
                proxy=self._proxy,
            ) as response,
        ):
            if self._proxy and response.status == _PROXY_REFUSED:
                raise aiohttp.ClientHttpProxyError(response.request_info, (), status=_PROXY_REFUSED)
            yield response

    def _session(self) -> AbstractAsyncContextManager[aiohttp.ClientSession]:
        """The shared one, unless the upstream's connections must not be used again."""
        if self._pool.keeps_open is False:
            return aiohttp.ClientSession(timeout=self._client.timeout)
        return nullcontext(self._client)

    def returned(self, headers: Mapping[str, str]) -> dict[str, str]:
        """The upstream's headers that name its session or request, or say when to ask again."""
        kept = {}
        for name, value in headers.items():
            name = name.lower()
            if name == "x-request-id":  # the response has the proxy's own under this name
                kept["x-upstream-request-id"] = value
            elif name == self._session_header or _RETURNED.fullmatch(name):
                kept[name] = value
        return self.scrubber.headers(kept)

    def unreachable(self, error: BaseException | None) -> str:
        """Says what went wrong without the URL, whose query may hold a secret."""
        if isinstance(error, aiohttp.ClientConnectorError):
            error = error.os_error
        if isinstance(error, TimeoutError):
            reason = "timed out"
        elif isinstance(error, OSError) and error.errno == errno.ECONNREFUSED:
            reason = "connection refused"
        elif isinstance(error, aiohttp.ClientHttpProxyError):
            reason = refused_by_proxy(error.status)
        elif isinstance(error, OSError | BrokenResponseError):
            reason = getattr(error, "strerror", None) or str(error)
        else:
            reason = type(error).__name__
        route = " through its outbound proxy" if self._proxy else ""
        return f"No answer from the upstream {self.settings.name}{route}: {reason}."

    def _target(self, outgoing: Outgoing) -> str:
        """The path and query. Without a route, the upstream's URL is the endpoint itself."""
        path = self._base.raw_path
        if outgoing.route:
            path = f"{path.rstrip('/') or self.api.base_path}/{outgoing.route}"
        query = "&".join(filter(None, (self._base.raw_query_string, outgoing.query)))
        return f"{path}?{query}" if query else path

    def _headers(self, caller: Caller) -> dict[str, str]:
        # A compressing upstream would hold text back to fill its blocks.
        headers = {"accept-encoding": "identity", "user-agent": "toolcards"}
        headers.update(self.api.default_headers)
        headers.update((n, caller.headers[n]) for n in self._forwarded if n in caller.headers)
        if self._key and (name := self.settings.key_header.lower()):
            headers[name] = f"Bearer {self._key}" if name == "authorization" else self._key
        else:
            headers.update(self.api.key_headers(caller, self._key))
        return headers

    async def _post(self, connection: Connection, outgoing: Outgoing, caller: Caller) -> None:
        headers = {
            **self._headers(caller),
            **outgoing.headers,
            "content-type": "application/json",
            "accept": "text/event-stream, application/json",
            "x-request-id": caller.request_id,
        }
        head = self._pool.head(self._target(outgoing), headers, len(outgoing.body))
        connection.send(head, outgoing.body)
        outgoing.body = b""  # a turn can take minutes, and a history megabytes
        await connection.response()

    async def _read_reply(
        self, connection: Connection, decoder: Decoder, sink: Sink
    ) -> Failure | None:
        """Each read is one write to the client, and a client that is behind delays the next."""
        status, kind = connection.status, connection.headers.get("content-type", "text/plain")
        if self._proxy and status == _PROXY_REFUSED:
            raise UnreachableError from ConnectionError(refused_by_proxy(status))
        if status >= 400:
            return await self._read_error(connection, kind, sink)
        if status >= 300:
            return invalid(f"a redirect ({status}), which is not followed. Check its URL")
        sink.accepted(self.returned(connection.headers))
        decoder.read_headers(connection.headers)
        scrubber = self.scrubber.stream(self._limits.frame_bytes)
        send, feed, scrub = sink.send, decoder.feed, scrubber.feed
        timer = ReleaseTimer(decoder, sink)

        def take(data: bytes) -> bool:
            flowing = send(feed(scrub(data)))
            if decoder.holding:
                timer.restart()
            return flowing

        paused = not send(decoder.open(kind))
        try:
            while not decoder.ended:
                if paused:
                    timer.stop()
                    await sink.drain()
                    timer.restart()
                if not (paused := await connection.pump(take)):
                    decoder.body_ended = True
                    break
        finally:
            if not decoder.ended and (held := scrubber.finish()):
                send(feed(held))
        return None

    async def _read_error(self, connection: Connection, kind: str, sink: Sink) -> Failure:
        status, said = connection.status, await connection.read(self._limits.frame_bytes)
        if sink.relies_on_session and self.api.lost_session(status, said):
            raise SessionLostError
        retry = NO_RETRY if status in _MAY_HAVE_RUN else {}
        headers = {**retry, **self.returned(connection.headers), "content-type": kind, **SANDBOX}
        message = f"The upstream answered {status}: {cause(said)}"
        return Failure("upstream_error", message, response=ErrorResponse(status, said, headers))


async def read_some(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """The body, or as much of it as first passes `limit`."""
    body = bytearray()
    while len(body) <= limit and (data := await response.content.readany()):
        body += data
    return bytes(body)
