"""CPU per chunk of each view, against `/v1`."""

import re
from collections.abc import Callable
from functools import partial
from statistics import median

from msgspec import json

from benchmarks.harness import load
from benchmarks.harness.options import TOOLCARDS
from benchmarks.harness.proxies import Proxy
from benchmarks.harness.report import (
    FaultError,
    Target,
    figure,
    interleaved,
    progress,
    spread,
    table,
)
from benchmarks.harness.rig import Rig
from benchmarks.harness.scripts import MODEL, Arrival, Read, Script

_WORD = re.compile(rb"s\d+c\d+")
_WARM_UP_SECONDS = 0.5
_RELAY = {"name": "tool_mcp_toolcards", "description": "Toolcards relay", "parameters": {}}

_CHAT = "/chat/completions"
PLAIN = f"/v1{_CHAT}"
_LIBRECHAT = f"/librechat/v1{_CHAT}"
MESSAGES = "/v1/messages"
_AI_SDK = f"/ai-sdk/chat?model={MODEL}"
_AG_UI = f"/ag-ui?model={MODEL}"
_PATHS = (
    PLAIN,
    _LIBRECHAT,
    *(f"/{name}/v1{_CHAT}" for name in ("openwebui", "markdown", "tags")),
    MESSAGES,
    _AI_SDK,
    _AG_UI,
)


class ViewScript(Script):
    def __init__(self, path: str, chunks: int, call: tuple[int, int] | None) -> None:
        super().__init__(chunks, call)
        self.path = path

    def request(self) -> bytes:
        name, said = str(self.number), {"role": "user", "content": self.prompt}
        chat = {"model": MODEL, "stream": True, "messages": [said]}
        parts = [{"type": "text", "text": self.prompt}]
        bodies = {
            _LIBRECHAT: {**chat, "tools": [{"type": "function", "function": _RELAY}]},
            MESSAGES: {**chat, "max_tokens": 4096},
            _AI_SDK: {"id": name, "messages": [{"id": "1", "role": "user", "parts": parts}]},
            _AG_UI: {"threadId": name, "runId": name, "messages": [{"id": "1", **said}]},
        }
        return json.encode(bodies.get(self.path, chat))

    def check(self, reads: list[Read], *, cards: bool) -> list[Arrival]:
        """In any format, the stream's own words have to come in order, and its call with them."""
        body = b"".join(data for _, data in reads)
        if list(dict.fromkeys(_WORD.findall(body))) != _WORD.findall(self.text.encode()):
            raise FaultError(f"Stream {self.number} at {self.path} lost text: {body[-500:]!r}")
        if self._cards and b"notes/%d.md" % self.number not in body:
            raise FaultError(f"Stream {self.number} at {self.path} lost its call.")
        return []


async def views(rig: Rig) -> None:
    options, proxies, rows = rig.options, await rig.shared(TOOLCARDS), []
    subjects = [(proxy, path) for proxy in proxies for path in _PATHS]
    for proxy, path in subjects:
        await _round(rig, proxy, path, min(options.seconds, _WARM_UP_SECONDS))
    costs: dict[str, dict[str, list[float]]] = {p.name: {at: [] for at in _PATHS} for p in proxies}
    for proxy, path in interleaved(subjects, options.rounds):
        costs[proxy.name][path].append(one := await _round(rig, proxy, path, options.seconds))
        progress(f"  {proxy.name:10} {figure(one)} µs a chunk at {_route(path)}")
    for name, by_path in costs.items():
        ratios = {at: median(found) / median(by_path[PLAIN]) for at, found in by_path.items()}
        rows += [(name, _route(at), spread(by_path[at]), figure(ratios[at])) for at in _PATHS]
        if name == TOOLCARDS:
            dearest = max(_PATHS[1:], key=ratios.__getitem__)
            work = f"CPU per chunk of the dearest view, {_route(dearest)}"
            rig.findings.targets.append(Target(work, ratios[dearest], "x /v1", 1.25, 1.1))
    head = "Proxy", "Route", "CPU per chunk, µs", "Against /v1"
    table(f"Views at {options.streams} streams at {options.rate} chunks/s", head, rows)


def _route(path: str) -> str:
    return path.removesuffix(_CHAT).partition("?")[0]


async def _round(rig: Rig, proxy: Proxy, path: str, seconds: float) -> float:
    return await cost(rig, proxy, partial(ViewScript, path), rig.options.streams, seconds)


async def cost(
    rig: Rig,
    proxy: Proxy,
    script: Callable[[int, tuple[int, int]], Script],
    count: int,
    seconds: float,
) -> float:
    """Microseconds of CPU per chunk, for `count` streams."""
    rate = rig.options.rate
    steps = max(4, round(seconds * rate))
    scripts = [script(steps, call) for call in load.spread_calls(count, steps)]
    used = proxy.stopwatch()
    streams = await load.open_streams(rig.backend, proxy, scripts)
    await load.pace(streams, steps, load.SECOND // rate // count)
    await load.end_streams(streams)
    cpu = await load.settled(used)
    for stream in streams:
        stream.client.check()
    rig.audit(proxy)
    return cpu / (steps * count) / 1000
