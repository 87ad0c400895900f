"""The upstreams, and which of them serves a model."""

import asyncio
import time
from fnmatch import fnmatchcase

import aiohttp

from toolcards.backends.backend import Backend, Listing
from toolcards.backends.http import HttpBackend
from toolcards.backends.pool import KEEP_ALIVE_SECONDS
from toolcards.config.keys import Keys
from toolcards.config.model import Config
from toolcards.jsontext import Json, string
from toolcards.model.caller import Caller
from toolcards.model.request import RequestError
from toolcards.protocols.api import HttpApi
from toolcards.protocols.registry import APIS
from toolcards.protocols.upstream import Upstream

_REDISCOVER_SECONDS = 5.0


def new_session(config: Config) -> aiohttp.ClientSession:
    """For every route but chat. The defaults would queue the 101st request and cut at 300 s."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=config.limits.connect_seconds),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def _backend(
    upstream: Upstream, config: Config, keys: Keys, client: aiohttp.ClientSession
) -> Backend:
    api = APIS[upstream.api]
    assert isinstance(api, HttpApi)
    return HttpBackend(upstream, api, keys.upstreams.get(upstream.name, ""), config.limits, client)


class Backends:
    def __init__(self, config: Config, keys: Keys, client: aiohttp.ClientSession) -> None:
        self.all = [_backend(upstream, config, keys, client) for upstream in config.upstreams]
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

    async def choose(self, model: str, caller: Caller) -> Backend:
        """The first whose `models` match, else the first that lists it, else the first open one."""
        if backend := self._claimed(model):
            return backend
        if not self._open:
            known = ", ".join(p for backend in self.all for p in backend.settings.models)
            message = f"No upstream serves this model. The configured models are: {known}."
            raise RequestError(404, "model_not_found", message)
        recent = time.monotonic() - self._discovered_at < _REDISCOVER_SECONDS
        if len(self._open) > 1 and model not in self._discovered and not recent:
            await self._discover(model, caller)
        return self._discovered.get(model, self._open[0])

    async def _discover(self, model: str, caller: Caller) -> None:
        listings = await asyncio.gather(*(b.models(caller) for b in self._open))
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

    async def models(self, caller: Caller) -> tuple[list[Json], list[Listing]]:
        """Every model that can be reached, once each, and what each upstream answered."""
        listings = await asyncio.gather(*(b.models(caller) for b in self.all))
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
