"""The relay as an MCP server, on the official SDK."""

import asyncio
from contextlib import suppress
from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

from starlette.types import Message, Receive, Scope, Send

from toolcards.clients.librechat import calls
from toolcards.clients.librechat.names import Names
from toolcards.clients.librechat.relay import UNKNOWN, Relay
from toolcards.clients.librechat.results import with_parent
from toolcards.jsontext import string
from toolcards.protocols import sse
from toolcards.server.services import Services

if TYPE_CHECKING:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

_ANY_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": True}


class RelayApp:
    """The SDK takes seconds to import, so it starts with the first request that needs it."""

    def __init__(self, services: Services, relay: Relay, names: Names) -> None:
        self._slots = services.slots
        self._heartbeat_seconds = services.config.limits.heartbeat_seconds
        self._relay = relay
        self._names = names
        self._serving: asyncio.Task[None] | None = None
        self._ready = asyncio.Event()
        self._manager: StreamableHTTPSessionManager | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        beating: asyncio.Task[None] | None = None

        async def send_and_keep_alive(message: Message) -> None:
            nonlocal beating
            if beating and not message.get("more_body"):
                beating.cancel()
            await send(message)
            if b"event-stream" in dict(message.get("headers", ())).get(b"content-type", b""):
                beating = asyncio.create_task(self._beat(send))

        self._relay.in_use = True
        with self._slots.hold():
            manager = await self._started()
            try:
                await manager.handle_request(scope, receive, send_and_keep_alive)
            finally:
                if beating:
                    beating.cancel()

    async def close(self) -> None:
        if self._serving:
            self._serving.cancel()
            with suppress(asyncio.CancelledError):
                await self._serving

    async def _beat(self, send: Send) -> None:
        """The SDK's own pings cannot be set to `limits.heartbeat_seconds`."""
        while True:
            await asyncio.sleep(self._heartbeat_seconds)
            await send({"type": "http.response.body", "body": sse.HEARTBEAT, "more_body": True})

    async def _started(self) -> "StreamableHTTPSessionManager":
        if not self._serving:
            self._serving = asyncio.create_task(self._serve())
            self._serving.add_done_callback(lambda _: self._ready.set())
        await self._ready.wait()
        if not self._manager:
            raise RuntimeError("The MCP SDK did not start") from self._serving.exception()
        return self._manager

    async def _serve(self) -> None:
        await asyncio.to_thread(import_module, "mcp.server.streamable_http_manager")
        manager = _session_manager(self._relay, self._names)
        async with manager.run():
            self._manager = manager
            self._ready.set()
            await asyncio.Future()


def _session_manager(relay: Relay, names: Names) -> "StreamableHTTPSessionManager":
    from mcp import types
    from mcp.server.lowlevel import NotificationOptions, Server
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        tools = [
            types.Tool(name=name, description=calls.DESCRIPTION, input_schema=_ANY_ARGUMENTS)
            for name in await names.listing()
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        arguments = params.arguments or {}
        text, images = await relay.result(arguments.get(calls.ID_KEY))
        unnamed = params.name == calls.GENERIC and text != UNKNOWN
        if unnamed and await names.has(string(arguments, calls.NAME_KEY)):
            # From v0.8.8 on LibreChat lists again at this, and the tool's next card has its name.
            changed = types.ToolListChangedNotification()
            await context.session.send_notification(changed, context.request_id)
        if parent := string(arguments, calls.PARENT_KEY):
            text = with_parent(text, parent)
        pictures = (types.ImageContent(data=data, mime_type=kind) for kind, data in images)
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=text), *pictures],
            is_error=text.startswith(calls.FAILED),
        )

    class ChangingServer(Server[Any]):
        def create_initialization_options(self, *_: Any, **__: Any) -> Any:
            return super().create_initialization_options(NotificationOptions(tools_changed=True))

    server = ChangingServer(
        calls.SERVER,
        version=metadata.version("toolcards"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        # Without this the SDK would list the tools for every call.
        get_tool_input_schema=lambda _: _ANY_ARGUMENTS,
    )
    return StreamableHTTPSessionManager(server, stateless=True)
