"""CPU per five-chunk request."""

import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

from benchmarks.harness import load
from benchmarks.harness.options import TOOLCARDS
from benchmarks.harness.proxies import Proxy
from benchmarks.harness.report import Target, figure, interleaved, progress, spread, table
from benchmarks.harness.rig import Rig
from benchmarks.harness.scripts import Script


class Round(NamedTuple):
    cpu: float  # microseconds per request
    took: float  # the median request, in milliseconds
    requests: int


async def requests(rig: Rig) -> None:
    proxies, rows = await rig.shared(TOOLCARDS, "nginx", "litellm"), []
    for proxy in proxies:
        await measure(rig, proxy, rig.options.concurrency)
    for concurrency in dict.fromkeys((rig.options.concurrency, 1)):
        rounds: dict[str, list[Round]] = {proxy.name: [] for proxy in proxies}
        for proxy in interleaved(proxies, rig.options.rounds):
            rounds[proxy.name].append(one := await measure(rig, proxy, concurrency))
            progress(f"  {proxy.name:10} {figure(one.cpu)} µs a request, {concurrency} at a time")
        for name, found in rounds.items():
            cpu, took, counts = zip(*found, strict=True)
            rows.append((name, concurrency, spread(cpu), spread(took), f"{sum(counts):,}"))
        if "litellm" in rounds:
            theirs, ours = (median(r.cpu for r in rounds[name]) for name in ("litellm", TOOLCARDS))
            work = f"CPU per five-chunk request, {concurrency} at a time, against LiteLLM"
            rig.findings.targets.append(Target(work, theirs / ours, "x cheaper", 30, 80, True))
    head = "Proxy", "At a time", "CPU per request, µs", "Request to last byte, ms", "Requests"
    table("Five-chunk requests", head, rows)


async def measure(
    rig: Rig, proxy: Proxy, concurrency: int, script: Callable[[int], Script] = Script
) -> Round:
    def scripts() -> Iterator[Script]:
        deadline = time.monotonic() + rig.options.request_seconds
        while time.monotonic() < deadline:
            yield script(5)

    used = proxy.stopwatch()
    took = await load.ask_all(rig.backend, proxy, scripts(), concurrency)
    cpu = await load.settled(used)
    rig.audit(proxy)
    return Round(cpu / len(took) / 1000, median(took) / 1e6, len(took))
