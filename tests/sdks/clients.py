"""Real client libraries, each holding a conversation as an app would and reporting what it shows.

A turn is a dict with `text`, and optionally a base64 `image` or `stop`, which presses Stop at the
first call. A reply has its `parts`, the tools that the client `ran`, and its `error`.

In the libraries from npm, a turn with `answer` gives that to each request for approval, and its
reply has the calls that were `asked`. One with `watch` gets the `live` output and the `metadata`.
"""

import asyncio
import json
import subprocess
from pathlib import Path

import anthropic

HERE = Path(__file__).parent


def require_node_modules():
    assert (HERE / "node_modules").is_dir(), "Run `npm ci` in tests/sdks first."


def sdk(proxy, key="key"):
    http = anthropic.DefaultAsyncHttpxClient(trust_env=False, verify=False)
    return anthropic.AsyncAnthropic(base_url=proxy.url, api_key=key, http_client=http)


class Client:
    async def talk(self, proxy, *turns, tools=(), key="key"):
        turns = [{"text": turn} if isinstance(turn, str) else turn for turn in turns]
        replies = await self.converse(proxy, turns, list(tools), key)
        return [{**reply, "parts": _join_text(reply["parts"])} for reply in replies]


def _join_text(parts):
    joined = []
    for part in parts:
        assert part[1], "a part is empty"
        if joined and part[0] == joined[-1][0] == "text":
            part = ["text", joined.pop()[1] + part[1]]
        joined.append(tuple(part))
    return joined


class NodeClient(Client):
    updates_calls = True

    def __init__(self, library):
        require_node_modules()
        self.process = subprocess.Popen(
            ["node", HERE / "driver.mjs", library],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    async def converse(self, proxy, turns, tools, key):
        headers = {"authorization": f"Bearer {key}"}
        order = {"url": proxy.url, "headers": headers, "tools": tools, "turns": turns}
        print(json.dumps(order), file=self.process.stdin, flush=True)
        answer = json.loads(await asyncio.to_thread(self.process.stdout.readline))
        assert answer["warnings"] == []
        return answer["replies"]


class AnthropicClient(Client):
    updates_calls = False

    def __init__(self, beta):
        self.beta = beta

    async def converse(self, proxy, turns, tools, key):
        async with sdk(proxy, key) as client:
            api, history = client.beta.messages if self.beta else client.messages, []
            return [await self._turn(api, history, turn, tools) for turn in turns]

    async def _turn(self, api, history, turn, tools):
        content = turn["text"]
        if "image" in turn:
            source = {"type": "base64", "media_type": "image/png", "data": turn["image"]}
            content = [{"type": "image", "source": source}, {"type": "text", "text": content}]
        history.append({"role": "user", "content": content})
        shown, ran = [], []
        while True:
            blocks, error = await self._ask(api, history, tools, turn.get("stop"))
            if error and [getattr(block, "text", None) for block in blocks] == [""]:
                blocks = []  # the one that keeps Claude Code from asking again
            shown += (block.to_dict(warnings=False) for block in blocks)
            if blocks:
                history.append({"role": "assistant", "content": blocks})
            calls = [block for block in blocks if block.type == "tool_use"]
            if not calls:
                return {"parts": _parts(shown), "ran": ran, "error": error}
            ran += ([call.name, call.input] for call in calls)
            results = [_run(call, tools) for call in calls]
            history.append({"role": "user", "content": results})
            shown += results

    async def _ask(self, api, history, tools, stop):
        declared = [{"name": tool["name"], "input_schema": tool["schema"]} for tool in tools]
        asked = api.stream(
            model="m",
            max_tokens=99,
            messages=history,
            tools=declared or anthropic.omit,
            extra_headers={"x-conversation-id": "chat-1"},
        )
        message, stopped, error = None, set(), None
        try:
            async with asked as stream:
                async for event in stream:
                    message = stream.current_message_snapshot
                    if event.type == "content_block_stop":
                        stopped.add(event.index)
                        if stop and event.content_block.type == "mcp_tool_use":
                            break
        except anthropic.APIStatusError as raised:
            error = str(raised)
        blocks = enumerate(message.content if message else ())
        return [block for index, block in blocks if index in stopped], error


def _run(call, tools):
    tool = next(tool for tool in tools if tool["name"] == call.name)
    outcome = {"content": tool.get("error") or tool["output"], "is_error": "error" in tool}
    return {"type": "tool_result", "tool_use_id": call.id, **outcome}


def _parts(blocks):
    parts, calls = [], {}
    for block in blocks:
        if block["type"].endswith("tool_use"):
            calls[block["id"]] = ["tool", block["name"], block["input"], "open", None]
            parts.append(calls[block["id"]])
        elif block["type"].endswith("tool_result"):
            content = block["content"]
            text = content if isinstance(content, str) else "".join(c["text"] for c in content)
            calls[block["tool_use_id"]][3:] = "failed" if block["is_error"] else "ok", text
        elif block["type"] == "thinking":
            parts.append(["reasoning", block["thinking"]])
        else:
            parts.append(["text", block["text"]])
    return parts
