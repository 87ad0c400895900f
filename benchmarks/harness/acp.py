"""The backend as an ACP agent.

The proxy starts a command that only hands its input and output to this process, so that no relay
shares the proxy's core.
"""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import json

from benchmarks.harness.backend import Backend

_HAND_OVER = """
import socket, sys
link = socket.socket(socket.AF_UNIX)
link.connect(sys.argv[1])
socket.send_fds(link, [b"."], [0, 1])
link.recv(1)
"""


def _line(**message: object) -> bytes:
    return json.encode({"jsonrpc": "2.0", **message}) + b"\n"


@asynccontextmanager
async def agent(backend: Backend) -> AsyncIterator[list[str]]:
    """Yields the command."""
    with (
        TemporaryDirectory() as folder,
        socket.create_server(path := f"{folder}/agent", family=socket.AF_UNIX) as listener,
    ):
        listener.setblocking(False)
        serving = asyncio.create_task(_serve(backend, listener))
        try:
            yield [sys.executable, "-c", _HAND_OVER, path]
        finally:
            serving.cancel()


async def _serve(backend: Backend, listener: socket.socket) -> None:
    link, _ = await asyncio.get_running_loop().sock_accept(listener)
    with link:
        link.setblocking(True)
        _, pipes, _, _ = socket.recv_fds(link, 1, 2)
        # On uvloop a child's pipes are sockets.
        ends = [await asyncio.open_unix_connection(sock=socket.socket(fileno=fd)) for fd in pipes]
        (reader, _), (_, writer), sessions = *ends, count()
        try:
            async for line in reader:
                request = json.decode(line)
                if request["method"] == "session/prompt":
                    _prompt(backend, request, writer.transport)
                elif "id" in request:
                    result = {"protocolVersion": 1, "sessionId": f"{next(sessions):036}"}
                    writer.write(_line(id=request["id"], result=result))
        finally:
            for _, end in ends:
                end.close()


def _prompt(backend: Backend, request: dict[str, Any], transport: asyncio.WriteTransport) -> None:
    def chunk(text: str) -> bytes:
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        params = {"sessionId": request["params"]["sessionId"], "update": update}
        return _line(method="session/update", params=params)

    if feed := backend.feed_for(json.encode(request["params"]["prompt"])):
        ending = _line(id=request["id"], result={"stopReason": "end_turn"})
        feed.begin_on_pipe(transport, list(map(chunk, feed.script.deltas)), ending)
    else:
        backend.unexpected += 1
