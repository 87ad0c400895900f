"""The upstreams: choosing one for a model, and what is sent to it besides the body."""

import asyncio
import errno
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

import aiohttp
from yarl import URL

from toolcards.backends.connection import BrokenResponseError
from toolcards.backends.pool import KEEP_ALIVE_SECONDS, Pool
from toolcards.config.keys import Keys
from toolcards.config.model import Config
from toolcards.history.memory import hash_of
from toolcards.jsontext import Json, load_object, objects, string
from toolcards.model.request import SESSION_HEADERS, ChatRequest, RequestError
from toolcards.model.upstream import Upstream
from toolcards.server.http import Http

KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_FORWARDED = ("traceparent", "tracestate", "user-agent")
_ACCOUNT_HEADERS = ("openai-organization", "openai-project")
_API_HEADERS = {"openai": ("openai-beta",), "anthropic": ("anthropic-version", "anthropic-beta")}
_RETURNED = re.compile(
    r"retry-after(-ms)?|x-should-retry|request-id|www-authenticate|(x|anthropic)-ratelimit-.*"
)
_SAFE_SESSION = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_SHORTEST_KEY = 6  # a shorter one is a placeholder, and would match ordinary words
_MODELS_SECONDS = 15.0
_REDISCOVER_SECONDS = 5.0
# A page from an upstream must not run as the proxy's own, which is the viewer's origin.
SANDBOX = {"content-security-policy": "sandbox"}


def new_session(config: Config) -> aiohttp.ClientSession:
    """For every route but chat. The defaults would queue the 101st request and cut at 300 s."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=config.limits.connect_seconds),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def returned_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The upstream's headers that tell a client when and whether to ask again."""
    pairs = ((name.lower(), value) for name, value in headers.items())
    return {name: value for name, value in pairs if _RETURNED.fullmatch(name)}


async def read_some(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """The body, or as much of it as first passes `limit`."""
    body = bytearray()
    while len(body) <= limit and (data := await response.content.readany()):
        body += data
    return bytes(body)


class Backend:
    def __init__(self, settings: Upstream, key: str, connect_seconds: float) -> None:
        self.settings = settings
        self._key = key
        self._base = URL(settings.url)
        route = "messages" if settings.api == "anthropic" else "chat/completions"
        self.pool = Pool(self.url(route), connect_seconds)
        self._forwarded = (
            *_FORWARDED,
            *_API_HEADERS[settings.api],
            *(() if key else _ACCOUNT_HEADERS),
            *(name.lower() for name in settings.forward_headers),
        )

    def url(self, route: str, query: str = "") -> URL:
        """`route` and `query` are already percent-encoded."""
        base = self._base
        path = base.raw_path.rstrip("/") or ("/v1" if self.settings.api == "anthropic" else "")
        query = "&".join(filter(None, (base.raw_query_string, query)))
        return URL(f"{base.origin()}{path}/{route}{'?' if query else ''}{query}", encoded=True)

    def headers(self, sent: Mapping[str, str], caller_key: str) -> dict[str, str]:
        """What goes upstream of the headers that the caller `sent`."""
        # A compressing upstream would hold text back to fill its blocks.
        headers = {"accept-encoding": "identity", "user-agent": "toolcards"}
        headers.update((name, sent[name]) for name in self._forwarded if name in sent)
        key = self._key or caller_key
        if self.settings.api == "anthropic":
            headers.setdefault("anthropic-version", "2023-06-01")
            # An OAuth token is a bearer token for Anthropic too. Any other key goes in x-api-key.
            if key.startswith("sk-ant-oat"):
                headers["authorization"] = f"Bearer {key}"
            elif key:
                headers["x-api-key"] = key
        elif self._key or ("x-api-key" in sent and "authorization" not in sent):
            headers["authorization"] = f"Bearer {key}"
        else:
            headers.update((name, sent[name]) for name in KEY_HEADERS if name in sent)
        return headers

    def scrub(self, said: bytes, *others: str) -> bytes:
        """An upstream's error may quote the key that it refuses, or the URL with its query."""
        query = self._base.raw_query_string
        for secret in (self._key, query, *self._base.query.values(), *others):
            if len(secret) >= _SHORTEST_KEY:
                said = said.replace(secret.encode(), b"[key]")
        return said

    def session_headers(self, http: Http, request: ChatRequest, tenant: str) -> dict[str, str]:
        """The backend scopes sessions by key. Where callers share a key, the tenant is added."""
        if request.task:
            return {}
        own = self.settings.session_header.lower()
        sent = {n: http.headers[n] for n in (*SESSION_HEADERS, own) if n in http.headers}
        sent = {name: value for name, value in sent.items() if not value.startswith("{{")}
        if sent and not self._key:
            return sent
        if not sent and own and request.conversation:
            sent = {own: request.conversation}
        suffix = f".{tenant[:16]}" if self._key or request.user else ""
        return {
            name: (value if _SAFE_SESSION.fullmatch(value) else hash_of(value)) + suffix
            for name, value in sent.items()
        }


@dataclass
class Listing:
    """An upstream's answer to `/models`."""

    status: int
    body: bytes
    headers: dict[str, str]
    models: list[Json] | None


class Backends:
    def __init__(self, config: Config, keys: Keys, session: aiohttp.ClientSession) -> None:
        self.all = [
            Backend(upstream, keys.upstreams.get(upstream.name, ""), config.limits.connect_seconds)
            for upstream in config.upstreams
        ]
        self.session = session
        self._limit = config.limits.frame_bytes
        self._open = [backend for backend in self.all if not backend.settings.models]
        self._discovered: dict[str, Backend] = {}
        self._discovered_at = -_REDISCOVER_SECONDS

    @property
    def default(self) -> Backend:
        return (self._open or self.all)[0]

    def _claimed(self, model: str) -> Backend | None:
        for backend in self.all:
            if any(fnmatchcase(model, pattern) for pattern in backend.settings.models):
                return backend
        return None

    async def choose(self, model: str, sent: Mapping[str, str], key: str) -> Backend:
        """The first whose `models` match, else the first that lists it, else the first open one."""
        if backend := self._claimed(model):
            return backend
        if not self._open:
            known = ", ".join(p for backend in self.all for p in backend.settings.models)
            message = f"No upstream serves this model. The configured models are: {known}."
            raise RequestError(404, "model_not_found", message)
        recent = time.monotonic() - self._discovered_at < _REDISCOVER_SECONDS
        if len(self._open) > 1 and model not in self._discovered and not recent:
            await self._discover(model, sent, key)
        return self._discovered.get(model, self._open[0])

    async def _discover(self, model: str, sent: Mapping[str, str], key: str) -> None:
        listings = await asyncio.gather(*(self.listing(b, sent, key) for b in self._open))
        unknown = []
        for backend, listing in zip(self._open, listings, strict=True):
            for listed in listing.models or ():
                self._discovered.setdefault(string(listed, "id"), backend)
            if listing.models is None and listing.status != 404:
                unknown.append(backend.settings.name)
        if not unknown:
            self._discovered_at = time.monotonic()
        elif model not in self._discovered:  # a guess could send the chat and its key astray
            message = (
                f"No upstream lists this model, but {unknown[0]} did not answer /models or "
                "refused the key. Give it `models` in the config to route without asking."
            )
            raise RequestError(503, "model_not_found", message, {"retry-after": "1"})

    async def models(self, sent: Mapping[str, str], key: str) -> tuple[list[Json], list[Listing]]:
        """Every model that can be reached, once each, and what each upstream answered."""
        listings = await asyncio.gather(*(self.listing(b, sent, key) for b in self.all))
        merged: dict[str, Json] = {}
        for backend, listing in zip(self.all, listings, strict=True):
            named = [{"id": m} for m in backend.settings.models if not set(m) & set("*?[")]
            for model in (*(listing.models or ()), *named):
                name = string(model, "id")
                owner = self._claimed(name) or (None if backend.settings.models else backend)
                if owner is backend and name and name not in merged:
                    defaults = {"object": "model", "created": 0, "owned_by": backend.settings.name}
                    merged[name] = {**defaults, **model}
        return list(merged.values()), listings

    async def listing(self, backend: Backend, sent: Mapping[str, str], key: str) -> Listing:
        url = backend.url("models", "limit=1000" if backend.settings.api == "anthropic" else "")
        try:
            async with (
                asyncio.timeout(_MODELS_SECONDS),
                self.session.get(
                    url, headers=backend.headers(sent, key), allow_redirects=False
                ) as response,
            ):
                body = await read_some(response, self._limit)
        except (aiohttp.ClientError, TimeoutError) as error:
            return Listing(0, unreachable(backend, error).encode(), {}, None)
        data = (load_object(body) or {}).get("data") if response.status == 200 else None
        headers = {**returned_headers(response.headers), "content-type": response.content_type}
        body = body if response.ok else backend.scrub(body)
        return Listing(response.status, body, headers, None if data is None else objects(data))


def unreachable(backend: Backend, error: BaseException | None) -> str:
    """Says what went wrong without the URL, whose query may hold a secret."""
    if isinstance(error, aiohttp.ClientConnectorError):
        error = error.os_error
    if isinstance(error, TimeoutError):
        reason = "timed out"
    elif isinstance(error, OSError) and error.errno == errno.ECONNREFUSED:
        reason = "connection refused"
    elif isinstance(error, OSError | BrokenResponseError):
        reason = getattr(error, "strerror", None) or str(error)
    else:
        reason = type(error).__name__
    return f"No answer from the upstream {backend.settings.name}: {reason}."
