"""CPU per text delta from each API, and the Messages API beside LiteLLM's Rust path."""

from contextlib import AsyncExitStack
from functools import partial
from statistics import median

from benchmarks.harness import requests, views
from benchmarks.harness.options import TOOLCARDS
from benchmarks.harness.report import Target, figure, interleaved, progress, spread, table
from benchmarks.harness.rig import Rig
from benchmarks.harness.views import MESSAGES, PLAIN, ViewScript
from benchmarks.harness.wires import OVER_HTTP

_WARM_UP_SECONDS = 0.5
_CHAT, _ANTHROPIC = "openai", "anthropic"


class ApiScript(ViewScript):
    """Text alone, from an upstream of this API."""

    def __init__(self, api: str, path: str, chunks: int, call: object = None) -> None:
        super().__init__(path, chunks, None)
        wire = OVER_HTTP[api](self.number, self.deltas)
        self.opening, self.frames, self.closing = wire


async def apis(rig: Rig) -> None:
    options, names = rig.options, list(OVER_HTTP)
    costs: dict[str, list[float]] = {api: [] for api in names}
    async with AsyncExitStack() as exits:
        proxies = {api: await exits.enter_async_context(rig.fresh(TOOLCARDS, api)) for api in names}

        async def cost(api: str, seconds: float) -> float:
            script = partial(ApiScript, api, PLAIN)
            return await views.cost(rig, proxies[api], script, options.streams, seconds)

        for api in names:
            await cost(api, min(options.seconds, _WARM_UP_SECONDS))
        for api in interleaved(names, options.rounds):
            costs[api].append(one := await cost(api, options.seconds))
            progress(f"  {api:10} {figure(one)} µs a delta")
    ratios = {api: median(found) / median(costs[_CHAT]) for api, found in costs.items()}
    rows = [(api, spread(costs[api]), figure(ratios[api])) for api in names]
    head = "API", "CPU per delta, µs", "Against chat completions"
    table(f"Upstreams at {options.streams} streams at {options.rate} chunks/s", head, rows)
    dearest = max(names[1:], key=ratios.__getitem__)
    work = f"CPU per delta of the dearest API, {dearest}"
    rig.findings.targets.append(Target(work, ratios[dearest], "x chat completions", 1.5, 1.1))


async def messages(rig: Rig) -> None:
    options, names = rig.options, rig.chosen(TOOLCARDS, "litellm")
    script = partial(ApiScript, _ANTHROPIC, MESSAGES)
    chunks: dict[str, list[float]] = {name: [] for name in names}
    asked: dict[str, list[float]] = {name: [] for name in names}
    async with AsyncExitStack() as exits:
        proxies = [await exits.enter_async_context(rig.fresh(name, _ANTHROPIC)) for name in names]
        for proxy in proxies:
            await requests.measure(rig, proxy, options.concurrency, script)
        for proxy in interleaved(proxies, options.rounds):
            chunk = await views.cost(rig, proxy, script, options.few_streams, options.seconds)
            request = (await requests.measure(rig, proxy, options.concurrency, script)).cpu
            chunks[proxy.name].append(chunk)
            asked[proxy.name].append(request)
            progress(f"  {proxy.name:10} {figure(chunk)} µs a chunk, {figure(request)} a request")
    per_chunk = f"CPU per chunk at {options.few_streams} streams, µs"
    per_request = f"CPU per five-chunk request, {options.concurrency} at a time, µs"
    rows = [(name, spread(chunks[name]), spread(asked[name])) for name in names]
    table("The Messages API on both sides", ("Proxy", per_chunk, per_request), rows)
    if "litellm" in names:
        for what, costs, must, push in (("chunk", chunks, 5, 12), ("request", asked, 30, 80)):
            ratio = median(costs["litellm"]) / median(costs[TOOLCARDS])
            work = f"CPU per {what} of the Messages API, against LiteLLM's Rust path"
            rig.findings.targets.append(Target(work, ratio, "x cheaper", must, push, True))
