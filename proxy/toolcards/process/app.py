"""Putting the application together from its server, its clients' routes and its viewer."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolcards.clients.ai_sdk import AiSdkRoute
from toolcards.clients.librechat.route import open_librechat
from toolcards.clients.registry import VIEWS
from toolcards.clients.responses import ResponsesRoute
from toolcards.config.keys import Keys
from toolcards.config.model import Config
from toolcards.server.app import App
from toolcards.server.chat import ChatRoute
from toolcards.server.guard import Guard
from toolcards.server.services import open_services
from toolcards.viewer.app import viewer_app


@asynccontextmanager
async def open_app(config: Config, keys: Keys) -> AsyncIterator[App]:
    async with (
        open_services(config, keys) as services,
        open_librechat(services) as (librechat, relay),
    ):
        routes = {name: ChatRoute(services, view) for name, view in VIEWS.items()}
        own = librechat, ResponsesRoute(services), AiSdkRoute(services)
        routes.update((route.view.name, route) for route in own)
        yield App(services, Guard(config, keys), routes, {"/mcp": relay}, viewer_app(services))
