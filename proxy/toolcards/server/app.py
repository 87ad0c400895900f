"""The ASGI application: which route a request takes, and what every request has in common."""

import logging
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolcards.model.request import NO_RETRY, RequestError
from toolcards.protocols.view import error_body
from toolcards.server import health
from toolcards.server.chat import ChatRoute
from toolcards.server.guard import Guard
from toolcards.server.http import Http
from toolcards.server.passthrough import list_models, needs_view, pass_through
from toolcards.server.services import Services
from toolcards.telemetry.logs import log_request

log = logging.getLogger("toolcards")

_OF_OTHERS = re.compile(r"/api/(chat|generate|tags|show|version|embed|embeddings|models|v\d)(/|$)")
_PROBES: dict[str, Callable[[Services, Http], Awaitable[None]]] = {
    "/healthz": health.healthz,
    "/readyz": health.readyz,
    "/metrics": health.metrics,
}


class App:
    def __init__(
        self,
        services: Services,
        guard: Guard,
        routes: Mapping[str, ChatRoute],
        mounts: Mapping[str, ASGIApp],
        viewer: ASGIApp,
    ) -> None:
        """`routes` are by the name of their view, and `mounts` serve clients at one path each."""
        self.services = services
        self._guard = guard
        self._mounts = mounts
        self._viewer = viewer
        self._views = [route.view for route in routes.values()]
        self._bases = {f"/{name}/v1/": r for name, r in routes.items() if not r.view.path}
        self._bases["/v1/"] = routes[services.config.view]
        self._chats = {base + route.view.route: route for base, route in self._bases.items()}
        self._shared = {f"/v1/{r.view.route}": r for r in routes.values() if r.view.served_by}
        for route in routes.values():
            paths = filter(None, (route.view.path, route.view.count_path))
            self._chats.update(dict.fromkeys(paths, route))
        every = {**self._chats, **self._shared}.items()
        self._parents = {f"{path}/": route for path, route in every if route.has_paths_below}

    def asgi(self) -> ASGIApp:
        if origins := self.services.config.allowed_origins:
            return CORSMiddleware(
                self, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["*"]
            )
        return self

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http = Http(scope, receive, send)
        path = scope["path"].rstrip("/").replace("//", "/")
        chat = self._chats.get(path)
        try:
            await self._route(http, path, chat)
        except RequestError as error:
            await self._refuse(http, chat, error)
        except Exception:
            log.exception("Request %s failed inside the proxy.", http.id)
            message = f"The proxy failed. Its log has the cause, under request {http.id}."
            failed = RequestError(500, "internal_error", message, NO_RETRY)
            await self._refuse(http, chat, failed)
        finally:
            if chat and http.logged.get("outcome") == "upstream_unreachable":
                message = f"No answer from the upstream {http.logged.get('upstream')}."
                self._note_refusal(http, RequestError(502, "upstream_unreachable", message))
            polled = path in _PROBES or (http.status < 400 and _is_viewers(http))
            if not polled:
                elapsed = round((time.monotonic() - http.began) * 1000)
                line = {"id": http.id, "method": scope["method"], "path": _loggable(scope["path"])}
                log_request({**line, "status": http.status, "ms": elapsed, **http.logged})

    async def _route(self, http: Http, path: str, chat: ChatRoute | None) -> None:
        guard, method = self._guard, http.scope["method"]
        if path not in ("/healthz", "/readyz"):  # a probe names whatever address it has
            guard.check_source(http)
        if chat:
            await guard.check_user(http)
            if method != "POST":
                raise RequestError(405, "wrong_method", "Use POST here.", {"allow": "POST"})
            await (chat.count_tokens(http) if path == chat.view.count_path else chat(http))
        elif await self._serve_below(http, path):
            pass
        elif path in _PROBES:
            await _PROBES[path](self.services, http)
        elif base := next(filter(path.startswith, self._bases), None):
            if method == "GET" and f"{path}/".startswith(f"{base}models/"):
                guard.check_key(http)
            else:
                await guard.check_user(http)
            if path == f"{base}models" and method == "GET":
                await list_models(self.services, http, self._bases[base].view, self._views)
            elif (shared := self._shared.get(path)) and await needs_view(
                self.services, http, shared.view
            ):
                await shared(http)
            else:
                route = http.scope["raw_path"].decode("latin-1").partition("/v1/")[2]
                await pass_through(self.services, http, route)
        elif path in self._mounts:
            guard.check_key(http)
            await _hand_over(http, self._mounts[path])
        elif _is_viewers(http):
            if path.startswith("/api/"):  # its pages hold no data
                guard.check_admin(http)
            await _hand_over(http, self._viewer)
        else:
            bases = ", ".join(sorted((base.rstrip("/") for base in self._bases), key=len))
            message = f"There is no such route. A client's base URL ends in one of: {bases}."
            raise RequestError(404, "not_found", message)

    async def _serve_below(self, http: Http, path: str) -> bool:
        for own, route in self._parents.items():
            if path.startswith(own):
                await self._guard.check_user(http)
                return await route.below(http, path[len(own) :], is_shared=own.startswith("/v1/"))
        return False

    async def _refuse(self, http: Http, chat: ChatRoute | None, error: RequestError) -> None:
        http.logged["outcome"] = error.code
        if error.status != 499 and not _is_viewers(http):
            self._note_refusal(http, error)
        if not http.status:
            write = partial(chat.view.error, error.status) if chat else error_body
            await http.respond_json(error.status, write(error.code, error.message), error.headers)

    def _note_refusal(self, http: Http, error: RequestError) -> None:
        path, model = _loggable(http.scope["path"]), http.logged.get("model", "")
        from_viewer = http.headers.get("sec-fetch-site") == "same-origin"
        if path != "/favicon.ico" and not (from_viewer and http.scope["method"] == "GET"):
            activity = self.services.runs.activity
            activity.note_refusal(error.status, error.code, error.message, path, model)


def _is_viewers(http: Http) -> bool:
    """A client with the wrong base URL, or of Ollama's API, is told where to go."""
    path = http.scope["path"].rstrip("/")
    if not path:
        return http.scope["method"] in ("GET", "HEAD")
    return path.startswith(("/api/", "/static/", "/links/")) and not _OF_OTHERS.match(path)


def _loggable(path: str) -> str:
    return "/links/" if path.lstrip("/").startswith("links/") else path[:200]


async def _hand_over(http: Http, app: ASGIApp) -> None:
    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            http.status = message["status"]
            message["headers"] = [*message.get("headers", ()), (b"x-request-id", http.id.encode())]
        await http.send(message)

    await app(http.scope, http.receive, send)
