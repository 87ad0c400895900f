"""LibreChat's two sides, for tests: its chat requests, and its MCP calls."""

import json
import struct
import zlib
from base64 import b64encode
from contextlib import asynccontextmanager

import mcp

from tests.support.wire import DATA, assistant, frame

BASE = "/librechat/v1"
RED = "Error: tool call failed: "


def recorded(name):
    return json.loads((DATA / "recordings" / "librechat" / f"{name}.json").read_text())


def tool(name, description="Toolcards relay"):
    parameters = {"type": "object", "properties": {}, "additionalProperties": True}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def asking(*names, message_id=None, more_tools=(), **body):
    """The keywords of a request in which LibreChat offers the generic tool and these."""
    tools = [tool(f"{name}_mcp_toolcards") for name in ("tool", *names)]
    headers = {"x-conversation-id": "chat-1", "x-user-id": "user-1"}
    if message_id:
        headers["x-message-id"] = message_id
    return {"base": BASE, "headers": headers, "tools": [*tools, *more_tools], **body}


def reported(call_id, name, status="success", **fields):
    """A call in the JSON dialect, which has most of a card's fields."""
    fields = {"id": call_id, "name": name, "args": {}, "status": status, **fields}
    return f"<tool>{json.dumps(fields, separators=(',', ':'))}</tool>"


def hermes(call_id, name, status):
    """Hermes says that a call has ended, and not how."""
    fields = {"tool": name, "label": "ls", "toolCallId": call_id, "status": status}
    return frame(fields, "hermes.tool.progress")


def file(name, media_type, content):
    url = f"data:{media_type};base64,{b64encode(content).decode()}"
    return {"name": name, "media_type": media_type, "url": url}


def png(width=240, height=80):
    """A blue rectangle."""

    def part(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    head = part(b"IHDR", struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0))
    rows = zlib.compress((b"\0" + b"\x30\x70\xd0" * width) * height)
    return b"\x89PNG\r\n\x1a\n" + head + part(b"IDAT", rows) + part(b"IEND", b"")


def calls_in(stream):
    return [call for choice in stream.choices for call in choice["delta"].get("tool_calls", ())]


def names_in(stream):
    return [call["function"]["name"].removesuffix("_mcp_toolcards") for call in calls_in(stream)]


def arguments_of(call):
    return json.loads(call["function"]["arguments"])


async def nth_call(live, number):
    return calls_in(await live.until(lambda stream: len(calls_in(stream)) >= number))[number - 1]


def as_history(stream, results):
    """A reply as LibreChat returns it on the next turn."""
    calls = [{key: call[key] for key in ("id", "type", "function")} for call in calls_in(stream)]
    answers = [
        {"role": "tool", "tool_call_id": call["id"], "name": call["function"]["name"], "content": r}
        for call, r in zip(calls, results, strict=True)
    ]
    return [assistant("", tool_calls=calls), *answers, assistant(stream.text)]


@asynccontextmanager
async def official_client(proxy, **options):
    async with mcp.Client(f"{proxy.url}/mcp", **options) as client:
        yield client


def rpc(proxy, method, headers=None, **params):
    """A request with the headers that LibreChat's MCP client was seen to send."""
    headers = {**recorded("mcp-requests")[-1]["headers"], **(headers or {})}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return proxy.http.build_request("POST", "/mcp", json=body, headers=headers)


def messages_in(raw):
    return [json.loads(line[6:]) for line in raw.split(b"\n") if line.startswith(b"data: ")]


def answer_in(raw):
    return messages_in(raw)[-1]["result"]


async def listed(proxy):
    response = await proxy.http.send(rpc(proxy, "tools/list"))
    return [entry["name"] for entry in answer_in(response.content)["tools"]]


async def start_call(proxy, call):
    """Make the MCP call for an entry of `tool_calls`. Returns once the relay has accepted it."""
    name = call["function"]["name"].partition("_mcp_")[0]
    request = rpc(proxy, "tools/call", name=name, arguments=arguments_of(call))
    return await proxy.http.send(request, stream=True)


async def text_of(response):
    return answer_in(await response.aread())["content"][0]["text"]


async def result_of(proxy, call):
    return await text_of(await start_call(proxy, call))
