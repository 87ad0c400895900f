"""What a long conversation and a long reply cost: python -m benchmarks.long_chats [BASELINE]

BASELINE is another checkout with its own .venv. Both take turns in the same rounds.
"""

import asyncio
import json
import re
import secrets
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
from aiohttp import web

from benchmarks.harness.install import CACHE
from benchmarks.harness.report import FaultError, interleaved, progress, spread, table

ROUNDS = 5
TEXT_BYTES = 60_000_000
_RESULT = "value = compute(value)\n" * 45
_WORDS = "Plain words follow each other here. " * 4


def _frame(**event: object) -> bytes:
    return b"data: %s\n\n" % json.dumps(event).encode()


def _chunk(text: str, finish: str | None = None) -> bytes:
    return _frame(choices=[{"index": 0, "delta": {"content": text}, "finish_reason": finish}])


class Backend:
    """A prompt such as "3 20" gets a reply with 20 calls. "long" gets a long text."""

    last = b""

    async def respond(self, request: web.BaseRequest) -> web.StreamResponse:
        self.last = await request.content.read()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        prompt = re.findall(rb'"(\d+ \d+|long)"', self.last[-300:] + self.last[:300])[0].decode()
        if prompt == "long":
            batch = _chunk(_WORDS) * 200
            for _ in range(TEXT_BYTES // len(_WORDS) // 200):
                await response.write(batch)
            await response.write(_chunk("", "stop") + b"data: [DONE]\n\n")
        else:
            wire = _responses if request.path.endswith("responses") else _chat
            await response.write(wire(f"Reply to {prompt}. {_WORDS}", int(prompt.split()[1])))
        return response


def _chat(text: str, calls: int) -> bytes:
    tags = (f'<tool id="{n}" state="done">read(path={n})\n{_RESULT}</tool>' for n in range(calls))
    return b"".join([*map(_chunk, tags), _chunk(text, "stop"), b"data: [DONE]\n\n"])


def _responses(text: str, calls: int) -> bytes:
    frames, made = [], secrets.token_hex(8)
    for number in range(calls):
        call = {"call_id": f"{made}{number}", "status": "completed"}
        asked = {"type": "function_call", "name": "read", "arguments": f'{{"path": {number}}}'}
        for item in (asked, {"type": "function_call_output", "output": _RESULT}):
            frames.append(_frame(type="response.output_item.done", item={**call, **item}))
    frames.append(_frame(type="response.output_text.delta", item_id=made, delta=text))
    ending = {"id": f"resp_{made}", "status": "completed", "output": []}
    return b"".join([*frames, _frame(type="response.completed", response=ending)])


class Proxy:
    def __init__(self, name: str, pid: int, http: aiohttp.ClientSession) -> None:
        self.name, self.pid, self.http = name, pid, http
        self.chats: dict[str, list[object]] = {}

    def cpu_ms(self) -> float:
        return time.clock_gettime(~self.pid << 3 | 2) * 1000  # Linux's CPU clock of a process

    def memory(self, field: str) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1024

    async def say(self, chat: str, calls: int) -> float:
        """One more turn, from a client that keeps only text. Gives the ms to its first byte."""
        messages = self.chats.setdefault(chat, [])
        messages.append({"role": "user", "content": f"{len(messages)} {calls}"})
        async with self._post(chat, messages) as (response, first_byte):
            frames = re.findall(rb"data: (\{.*)", await response.read())
        deltas = (choice["delta"] for f in frames for choice in json.loads(f)["choices"])
        text = "".join(delta.get("content", "") for delta in deltas)
        messages.append({"role": "assistant", "content": text})
        return first_byte

    async def read_long_reply(self) -> None:
        async with self._post("", [{"role": "user", "content": "long"}]) as (response, _):
            if sum([len(data) async for data in response.content.iter_any()]) < TEXT_BYTES:
                raise FaultError("The long reply was cut.")

    async def longest_stall(self, work: Awaitable[object]) -> float:
        """The most CPU that it used between two answers to another client."""
        task, before, longest = asyncio.ensure_future(work), self.cpu_ms(), 0.0
        while not task.done():
            async with self.http.get("/healthz") as response:
                await response.read()
            now = self.cpu_ms()
            before, longest = now, max(longest, now - before)
            await asyncio.sleep(0.001)
        await task
        return longest

    @asynccontextmanager
    async def _post(
        self, chat: str, messages: list[object]
    ) -> AsyncIterator[tuple[aiohttp.ClientResponse, float]]:
        body = json.dumps({"model": "m", "stream": True, "messages": messages})
        headers, began = {"x-conversation-id": chat}, time.perf_counter()
        async with self.http.post("/v1/chat/completions", data=body, headers=headers) as response:
            response.raise_for_status()
            yield response, (time.perf_counter() - began) * 1000


@asynccontextmanager
async def _proxy(name: str, checkout: Path, upstream: str, api: str) -> AsyncIterator[Proxy]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=CACHE) as folder:
        flags = "--upstream", upstream, "--api", api, "--port", "0", "--store", f"{folder}/store.db"
        log, command = Path(folder, "log"), [checkout / ".venv/bin/toolcards", "serve", *flags]
        with log.open("wb") as said, subprocess.Popen(command, stdout=said, stderr=said) as process:
            try:
                while not (url := re.search(r"Listening on (\S+)\.", log.read_text())):
                    if process.poll() is not None:
                        raise FaultError(log.read_text())
                    await asyncio.sleep(0.1)
                async with aiohttp.ClientSession(url[1]) as http:
                    yield Proxy(name, process.pid, http)
            finally:
                process.kill()


async def _rounds(
    proxies: list[Proxy], what: str, measure: Callable[[Proxy], Awaitable[float]]
) -> list[str]:
    found: dict[str, list[float]] = {proxy.name: [] for proxy in proxies}
    for proxy in interleaved(proxies, ROUNDS):
        found[proxy.name].append(await measure(proxy))
    progress(what)
    return [what, *map(spread, found.values())]


async def _cpu_of_turn(proxy: Proxy, chat: str) -> float:
    await asyncio.sleep(0.1)
    before = proxy.cpu_ms()
    await proxy.say(chat, 0)
    await asyncio.sleep(0.05)
    return proxy.cpu_ms() - before


async def main(checkouts: dict[str, Path]) -> None:
    backend, rows = Backend(), []
    runner = web.ServerRunner(web.Server(backend.respond))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    upstream = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"

    @asynccontextmanager
    async def started(api: str, chats: dict[str, tuple[int, int]]) -> AsyncIterator[list[Proxy]]:
        async with AsyncExitStack() as stack:
            own = (_proxy(name, folder, upstream, api) for name, folder in checkouts.items())
            proxies = [await stack.enter_async_context(one) for one in own]
            for proxy, (chat, (turns, calls)) in product(proxies, chats.items()):
                for _ in range(turns):
                    await proxy.say(chat, calls)
            yield proxies

    async with started("responses", {"short": (20, 20), "long": (1000, 20)}) as proxies:
        for chat, turns in (("short", "20"), ("long", "1,000")):
            what = f"CPU of one more turn after {turns} of 20 calls, with memory, ms"
            rows.append(await _rounds(proxies, what, partial(_cpu_of_turn, chat=chat)))
        what = "Longest stall during that, ms"
        rows.append(await _rounds(proxies, what, lambda p: p.longest_stall(p.say("long", 0))))
        if len(backend.last) > 1000:
            raise FaultError("The backend was sent more than the new message.")
    async with started("openai", {"whole": (200, 50)}) as proxies:
        what = "First byte after 200 turns of 50 calls, all rebuilt, ms"
        rows.append(await _rounds(proxies, what, lambda proxy: proxy.say("whole", 0)))
        what = "Longest stall during that, ms"
        rows.append(await _rounds(proxies, what, lambda p: p.longest_stall(p.say("whole", 0))))
        if backend.last.count(b"read(path=") != 200 * 50:
            raise FaultError("The restored history lacks a call.")
    peaks, stalls = ({name: list[float]() for name in checkouts} for _ in "ab")
    for _ in range(3):
        async with started("openai", {"warm": (3, 1)}) as proxies:
            for proxy in proxies:
                before = proxy.memory("VmRSS")
                stalls[proxy.name].append(await proxy.longest_stall(proxy.read_long_reply()))
                peaks[proxy.name].append((proxy.memory("VmHWM") - before) / TEXT_BYTES)
    rows.append(["Peak memory for a reply of 60 MB, in its sizes", *map(spread, peaks.values())])
    rows.append(["Longest stall during that, ms", *map(spread, stalls.values())])
    table("Long conversations and replies", ("Measure", *checkouts), rows)
    await runner.cleanup()


if __name__ == "__main__":
    baseline = {"baseline": Path(sys.argv[1]).resolve()} if sys.argv[1:] else {}
    asyncio.run(main({"toolcards": Path(__file__).parents[1], **baseline}))
