"""The upstream's other routes: `/models`, merged across upstreams, and all the rest unchanged."""

from urllib.parse import unquote

import aiohttp

from toolcards.backends.routing import SANDBOX, Backend, read_some, returned_headers, unreachable
from toolcards.jsontext import Json, load_object, string
from toolcards.model.request import RequestError, bad_request
from toolcards.server.flights import Flight
from toolcards.server.http import Http
from toolcards.server.services import Services
from toolcards.store.rows import timestamp

_SENT = ("content-type", "accept")
_RETURNED = ("content-type", "content-disposition", "cache-control")


async def list_models(services: Services, http: Http) -> None:
    backends = services.backends
    models, listings = await backends.models(http.headers, http.key)
    first, only = listings[0], backends.all[0].settings
    for_anthropic = "anthropic-version" in http.headers
    alone = len(listings) == 1 and not only.models and only.api == "openai" and not for_anthropic
    failed = not models and all(listing.models is None for listing in listings)
    if (alone or failed) and first.status == 0:
        raise RequestError(502, "upstream_unreachable", first.body.decode())
    if alone or failed:
        await http.respond(first.status, first.body, {**first.headers, **SANDBOX})
    elif for_anthropic:
        first_id, last_id = (models[0]["id"], models[-1]["id"]) if models else (None, None)
        page = {"has_more": False, "first_id": first_id, "last_id": last_id}
        await http.respond_json(200, {"data": list(map(_anthropic_model, models)), **page})
    else:
        await http.respond_json(200, {"object": "list", "data": models})


def _anthropic_model(model: Json) -> Json:
    created = model["created"]
    known = isinstance(created, int) and 0 <= created < 2**32
    made = timestamp(created if known else 0)
    return {"type": "model", "display_name": model["id"], "created_at": made, **model}


async def pass_through(services: Services, http: Http, route: str) -> None:
    """`route` is the path below the base URL, percent-encoded as it came."""
    if {".", ".."} & set(unquote(route).replace("\\", "/").split("/")):
        raise bad_request("A path may not hold `.` or `..`.")
    body = await http.body(services.config.limits.request_bytes)
    model = unquote(route.removeprefix("models/")) if route.startswith("models/") else ""
    backends = services.backends
    if len(backends.all) > 1 and (model := model or string(load_object(body) or {}, "model")):
        backend = await backends.choose(model, http.headers, http.key)
    else:
        backend = backends.default
    await forward(services, http, backend, route, body)


async def forward(
    services: Services, http: Http, backend: Backend, route: str, body: bytes
) -> None:
    http.logged["upstream"] = backend.settings.name
    with services.flights.admit(http) as flight:
        try:
            async with flight.interruptible():
                await _copy(services, flight, backend, route, body)
            problem = flight.failure.message if flight.failure else ""
        except aiohttp.ClientError as error:
            problem = unreachable(backend, error)
            if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
                raise RequestError(502, "upstream_unreachable", problem) from None
    # Once the response has begun, leaving it unfinished is how the client learns of the failure.
    if problem and not http.status:
        raise RequestError(502, "upstream_cut", problem, {"x-should-retry": "false"})


async def _copy(
    services: Services, flight: Flight, backend: Backend, route: str, body: bytes
) -> None:
    http = flight.http
    headers = backend.headers(http.headers, http.key)
    headers.update((name, http.headers[name]) for name in _SENT if name in http.headers)
    async with services.backends.session.request(
        http.scope["method"],
        backend.url(route, http.scope["query_string"].decode("latin-1")),
        data=body or None,
        headers=headers,
        allow_redirects=False,
    ) as response:
        kept = {name: response.headers[name] for name in _RETURNED if name in response.headers}
        returned = {**returned_headers(response.headers), **kept, **SANDBOX}
        if not response.ok:
            said = await read_some(response, services.config.limits.frame_bytes)
            await http.respond(response.status, backend.scrub(said), returned)
            return
        await http.start(response.status, returned)
        async for data in response.content.iter_any():
            flight.heard = True
            await http.send({"type": "http.response.body", "body": data, "more_body": True})
    await http.send({"type": "http.response.body", "body": b""})
