"""How long one stream waits while another has a large result or a burst of calls."""

import asyncio
from collections.abc import Sequence
from statistics import median

from benchmarks.harness import load
from benchmarks.harness.options import TOOLCARDS
from benchmarks.harness.proxies import Proxy
from benchmarks.harness.report import Target, figure, interleaved, progress, spread, table
from benchmarks.harness.rig import Rig
from benchmarks.harness.scripts import AgentScript, Script, escaped_json

_MOST_CHUNKS = 30_000
_PAUSE_SECONDS = 0.001


async def stalls(rig: Rig) -> None:
    options, proxies, rows = rig.options, await rig.shared(TOOLCARDS, "nginx"), []
    loads = {
        f"a result of {options.result_kb:,} KB": [escaped_json(options.result_kb * 1024)],
        f"{options.many_calls:,} calls at once": [escaped_json(200)] * options.many_calls,
    }
    for work, results in loads.items():
        longest: dict[str, list[float]] = {proxy.name: [] for proxy in proxies}
        for proxy in interleaved(proxies, options.rounds):
            longest[proxy.name].append(one := await _round(rig, proxy, results))
            progress(f"  {proxy.name:10} {figure(one)} ms during {work}")
        rows += [(work, name, spread(found)) for name, found in longest.items()]
        stall = median(longest[TOOLCARDS])
        rig.findings.targets.append(Target(f"Longest stall during {work}", stall, " ms", 50, 10))
    table("Another stream's longest stall", ("During", "Proxy", "Proxy CPU, ms"), rows)


async def _round(rig: Rig, proxy: Proxy, results: Sequence[str]) -> float:
    """The most CPU that the proxy used between two chunks of a stream that never pauses."""
    scripts = Script(_MOST_CHUNKS), AgentScript(results)
    light, heavy = await load.open_streams(rig.backend, proxy, scripts)
    used = proxy.stopwatch()
    before, longest = await load.settled(used), 0
    heavy.feed.finish()
    for _ in range(_MOST_CHUNKS):
        last = heavy.client.complete
        light.feed.step()
        await light.client.next_read()
        now = used()
        before, longest = now, max(longest, now - before)
        if last:
            break
        await asyncio.sleep(_PAUSE_SECONDS)
    else:
        raise proxy.fault("The large reply did not end.")
    await load.end_streams([light])
    heavy.client.close()
    for stream in (light, heavy):
        stream.client.check()
    rig.audit(proxy)
    return longest / 1e6
