"""The upstream's other routes: `/models`, merged across upstreams, and all the rest unchanged."""

import logging
import time
from collections.abc import Iterable
from contextlib import closing
from functools import lru_cache, partial
from urllib.parse import unquote

import aiohttp

from toolcards.backends.backend import Backend
from toolcards.backends.http import SANDBOX, HttpBackend, read_some
from toolcards.backends.routing import Backends
from toolcards.history.memory import tenant_of
from toolcards.jsontext import load_object, string
from toolcards.model.request import NO_RETRY, Incoming, RequestError, bad_request
from toolcards.protocols.api import Outgoing
from toolcards.protocols.view import View
from toolcards.runs.routed import LARGE_BODY, new_token, work_on
from toolcards.runs.slots import CLIENT_LEFT, Slot
from toolcards.server.http import Http
from toolcards.server.services import Services
from toolcards.store import writes
from toolcards.store.rows import ReplyRow

log = logging.getLogger("toolcards")

_SENT = ("content-type", "accept")
_RETURNED = ("content-type", "content-disposition", "cache-control")
_NOT_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
)


async def list_models(services: Services, http: Http, view: View, others: Iterable[View]) -> None:
    """The list is for a client of `view`, unless one of the `others` recognises the client."""
    models, listings = await services.backends.models(http.caller)
    first, only = listings[0], services.backends.all[0].settings
    own = next(filter(None, (other.dump_models(models, http.headers) for other in others)), None)
    alone = len(listings) == 1 and not only.models and only.api == view.protocol and not own
    failed = not models and all(listing.models is None for listing in listings)
    if (alone or failed) and first.status == 0:
        raise RequestError(502, "upstream_unreachable", first.body.decode())
    if alone or failed:
        await http.respond(first.status, first.body, {**first.headers, **SANDBOX})
    else:
        await http.respond_json(200, own or {"object": "list", "data": models})


@lru_cache(maxsize=1)
def _advise_once(of_this_proxy: Backends) -> None:
    log.warning(
        "Requests to /v1/responses are passed on as they are: they get no cards and are not "
        "stored. For that, give the client the base URL /responses/v1."
    )


async def _backend_for(backends: Backends, http: Http, body: bytes, model: str = "") -> Backend:
    if len(backends.all) > 1 and (model := model or string(load_object(body) or {}, "model")):
        return await backends.choose(model, http.caller)
    return backends.default


async def needs_view(services: Services, http: Http, view: View) -> bool:
    """Whether this is a turn for an upstream that lacks the view's route."""
    if http.scope["method"] != "POST":
        return False
    body = await http.peek_body(services.config.limits.request_bytes)
    return (await _backend_for(services.backends, http, body)).api.name not in view.served_by


async def pass_through(services: Services, http: Http, route: str) -> None:
    """`route` is the path below the base URL, percent-encoded as it came."""
    if {".", ".."} & set(unquote(route).replace("\\", "/").split("/")):
        raise bad_request("A path may not hold `.` or `..`.")
    if route == "responses":
        _advise_once(services.backends)
    body = await http.body(services.config.limits.request_bytes)
    model = unquote(route.removeprefix("models/")) if route.startswith("models/") else ""
    backend = await _backend_for(services.backends, http, body, model)
    method, query = http.scope["method"], http.scope["query_string"].decode("latin-1")
    if method == "POST":
        await _count(services, http, body)
    await forward(services, http, backend, Outgoing(route, body, method, query))


async def _count(services: Services, http: Http, body: bytes) -> None:
    """Its reply is not read, so it makes its user's total incomplete."""
    fields = await work_on(len(body) > LARGE_BODY, lambda: load_object(body) or {})
    if not (model := string(fields, "model")):
        return
    user = Incoming(fields, body, http.headers, {}).user(string(fields, "user"))
    row = ReplyRow(
        id=f"request_{new_token()}",
        tenant=tenant_of(http.caller.keys, user),
        user_id=user,
        user_name=http.caller.user_name,
        conversation="",
        model=model,
        view="",
        prompt="",
        usage={"complete": False},
        started_at=time.time(),
    )
    await services.runs.quotas.check_tokens(row.user)
    services.store.queue.submit(partial(writes.count, rows=[row], turns=0))


async def forward(services: Services, http: Http, backend: Backend, outgoing: Outgoing) -> None:
    http.logged["upstream"] = name = backend.settings.name
    if not (isinstance(backend, HttpBackend) and backend.api.has_other_routes):
        raise RequestError(404, "not_found", f"The upstream {name} takes chats and nothing else.")
    outgoing.headers.update((n, http.headers[n]) for n in _SENT if n in http.headers)
    with closing(services.slots.admit()) as slot:
        http.socket.on_close(partial(slot.cancel, CLIENT_LEFT))
        try:
            async with slot.cancellable():
                await _copy(http, slot, backend, outgoing, services.config.limits.frame_bytes)
            problem = slot.cancelled.message if slot.cancelled else ""
        except aiohttp.ClientError as error:
            problem = backend.unreachable(error)
            if isinstance(error, _NOT_SENT):
                raise RequestError(502, "upstream_unreachable", problem) from None
    # Once the response has begun, leaving it unfinished is how the client learns of the failure.
    if problem and not http.status:
        raise RequestError(502, "upstream_cut", problem, NO_RETRY)


async def _copy(
    http: Http, slot: Slot, backend: HttpBackend, outgoing: Outgoing, frame_bytes: int
) -> None:
    async with backend.request(outgoing, http.caller) as response:
        kept = {name: response.headers[name] for name in _RETURNED if name in response.headers}
        returned = {
            **backend.returned(response.headers),
            **backend.scrubber.headers(kept),
            **SANDBOX,
        }
        if not response.ok:
            said = await read_some(response, frame_bytes)
            await http.respond(response.status, backend.scrubber.error(said), returned)
            return
        await http.start(response.status, returned)
        scrubber = backend.scrubber.stream(frame_bytes)
        async for data in response.content.iter_any():
            slot.active, data = True, scrubber.feed(data)
            await http.send({"type": "http.response.body", "body": data, "more_body": True})
    await http.send({"type": "http.response.body", "body": scrubber.finish()})
