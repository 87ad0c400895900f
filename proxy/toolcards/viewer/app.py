"""The viewer's application. The server has already decided who may ask."""

import mimetypes
from contextlib import suppress
from pathlib import Path

from sse_starlette.sse import SendTimeoutError
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolcards.jsontext import dumps
from toolcards.model.request import RequestError
from toolcards.protocols.view import error_body
from toolcards.server.services import Services
from toolcards.store.database import StoreError
from toolcards.viewer.api import Api
from toolcards.viewer.calls import Painter
from toolcards.viewer.links import Links
from toolcards.viewer.team import Team

_STATIC = Path(__file__).with_name("static")
# With Trusted Types required and no policy allowed, the browser refuses to parse a string as HTML.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "cross-origin-resource-policy": "same-origin",
    "x-robots-tag": "noindex",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


async def _index(request: Request) -> Response:
    return FileResponse(_STATIC / "index.html")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = "wrong_method" if error.status_code == 405 else "not_found"
        error = RequestError(error.status_code, code, f"{error.detail}.", error.headers)
    if not isinstance(error, RequestError):
        error = RequestError(503, "store_unavailable", f"The store cannot be read: {error}")
    body = dumps(error_body(error.code, error.message))
    return Response(body, error.status, error.headers, "application/json")


def viewer_app(services: Services) -> ASGIApp:
    # Windows may have another type on record, and a browser runs no module that has it.
    mimetypes.add_type("text/javascript", ".js")
    static, painter = StaticFiles(directory=_STATIC), Painter(services.config.tools)
    inner = Starlette(
        routes=[
            Route("/", _index),
            Mount("/static", static),
            *Api(services, painter).routes(),
            *Team(services).routes(),
            *Links(services, painter, static).routes(),
        ],
        exception_handlers=dict.fromkeys((HTTPException, RequestError, StoreError), _refuse),
    )
    inner.router.redirect_slashes = False  # a redirect would lose a reverse proxy's prefix

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        caching = "no-store" if scope["path"].startswith(("/api/", "/links/")) else "no-cache"

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update({**_HEADERS, "cache-control": caching})
            await send(message)

        with suppress(SendTimeoutError):  # a watcher that has stopped reading is dropped
            await inner(scope, receive, send_guarded)

    return app
