"""The upstreams, and which of them serves a model."""

import asyncio
import time
from collections.abc import Mapping
from fnmatch import fnmatchcase

import aiohttp

from toolcards.backends.acp.backend import AgentBackend
from toolcards.backends.acp.originals import Originals
from toolcards.backends.acp.processes import Processes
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
_STALE_SECONDS = 60.0


def new_session(config: Config) -> aiohttp.ClientSession:
    """For every route but chat. The defaults would queue the 101st request and cut at 300 s."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=config.limits.connect_seconds),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def new_backend(
    upstream: Upstream, config: Config, keys: Keys, client: aiohttp.ClientSession
) -> HttpBackend:
    api = APIS[upstream.api]
    assert isinstance(api, HttpApi)
    return HttpBackend(upstream, api, keys, config.limits, client)


class Backends:
    def __init__(self, config: Config, keys: Keys, client: aiohttp.ClientSession) -> None:
        self.processes = Processes(config.limits)
        shared = self.processes, Originals(config, keys, client)
        served = [
            None if u.command else new_backend(u, config, keys, client) for u in config.upstreams
        ]
        named = {backend.settings.name: backend for backend in served if backend}
        self.all: list[Backend] = [
            own or AgentBackend(u, APIS[u.api], config, keys, *shared, named.get(u.model_upstream))
            for u, own in zip(config.upstreams, served, strict=True)
        ]
        self._open = [backend for backend in self.all if not backend.settings.models]
        self._discovered: dict[str, Backend] = {}
        self._refresh: asyncio.Task[object] | None = None
        self._discovered_at = -_REDISCOVER_SECONDS

    @property
    def default(self) -> Backend:
        return (self._open or self.all)[0]

    def named(self, name: str) -> Backend | None:
        return next((backend for backend in self.all if backend.settings.name == name), None)

    def _claimed(self, model: str) -> Backend | None:
        for backend in self.all:
            if any(fnmatchcase(model, pattern) for pattern in backend.settings.models):
                return backend
        # A model that another upstream lists, such as qwen:7b, is no mode of an agent.
        agents = (one for one in self.all if one.settings.choice_in(model) is not None)
        return None if model in self._discovered else next(agents, None)

    async def choose(self, model: str, caller: Caller) -> Backend:
        """The first whose `models` match, else the first that lists it, else the first open one."""
        if backend := self._claimed(model):
            return backend
        if not self._open:
            known = ", ".join(p for backend in self.all for p in backend.settings.models)
            message = f"No upstream serves this model. The configured models are: {known}."
            raise RequestError(404, "model_not_found", message)
        if len(self._open) > 1:
            age = time.monotonic() - self._discovered_at
            if model not in self._discovered and age >= _REDISCOVER_SECONDS:
                await self._discover(model, caller)
            elif age >= _STALE_SECONDS and self._discovered:
                self._discovered_at = time.monotonic() - _REDISCOVER_SECONDS
                self._refresh = asyncio.create_task(self.models(caller))
        return self._discovered.get(model, self._open[0])

    def _learn(self, listings: Mapping[Backend, Listing]) -> None:
        """A model follows the first list that has it, unless its upstream gave none this time."""
        owners: dict[str, Backend] = {}
        for backend in self._open:
            for listed in listings[backend].models or ():
                owners.setdefault(string(listed, "id"), backend)
        for model, backend in owners.items():
            if listings[self._discovered.setdefault(model, backend)].models is not None:
                self._discovered[model] = backend

    async def _discover(self, model: str, caller: Caller) -> None:
        answers = await asyncio.gather(*(b.models(caller) for b in self._open))
        listings = dict(zip(self._open, answers, strict=True))
        self._learn(listings)
        unknown = [
            backend.settings.name
            for backend, listing in listings.items()
            if listing.models is None and listing.status != 404
        ]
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
        self._learn(dict(zip(self.all, listings, strict=True)))
        merged: dict[str, Json] = {}
        for backend, listing in zip(self.all, listings, strict=True):
            named = [{"id": name} for name in backend.settings.model_names]
            for model in (*(listing.models or ()), *named):
                name = string(model, "id")
                owner = self._claimed(name) or (None if backend.settings.models else backend)
                if owner is backend and name and name not in merged:
                    defaults = {"object": "model", "created": 0, "owned_by": backend.settings.name}
                    merged[name] = {**defaults, **model}
        return list(merged.values()), listings
