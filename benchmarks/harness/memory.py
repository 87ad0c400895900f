"""Memory per idle stream."""

from statistics import median

from benchmarks.harness import load
from benchmarks.harness.options import TOOLCARDS
from benchmarks.harness.proxies import Proxy
from benchmarks.harness.report import Target, figure, interleaved, progress, spread, table
from benchmarks.harness.rig import Rig
from benchmarks.harness.scripts import Script

MIB = 1024 * 1024
# Each round starts a process, and the rounds hardly differ.
_MOST_ROUNDS = 3
_WARM_UP_REQUESTS = 50


async def memory(rig: Rig) -> None:
    count, names = rig.options.idle_streams, rig.compared(TOOLCARDS, "nginx", "portkey")
    at_rest: dict[str, list[float]] = {name: [] for name in names}
    each: dict[str, list[float]] = {name: [] for name in names}
    for name in interleaved(names, min(rig.options.rounds, _MOST_ROUNDS)):
        # A process that has been busy would put the streams in memory that it already has.
        async with rig.fresh(name) as proxy:
            before, after = await _round(rig, proxy, count)
        at_rest[name].append(before / MIB)
        each[name].append((after - before) / count / 1024)
        progress(f"  {name:10} {figure(each[name][-1])} KiB a stream")
    rows = [(name, spread(each[name]), spread(at_rest[name])) for name in names]
    table(f"Memory at {count:,} idle streams", ("Proxy", "Per stream, KiB", "At rest, MiB"), rows)
    work = f"Memory per idle stream, at {count:,}"
    rig.findings.targets.append(Target(work, median(each[TOOLCARDS]), " KiB", 64, 32))


async def _round(rig: Rig, proxy: Proxy, count: int) -> tuple[int, int]:
    warm_up = (Script(5, (2, 3)) for _ in range(_WARM_UP_REQUESTS))
    await load.ask_all(rig.backend, proxy, warm_up, 2)
    await load.settled(proxy.stopwatch())
    before = proxy.resident()
    streams = await load.open_streams(rig.backend, proxy, (Script(5, (2, 3)) for _ in range(count)))
    # Each stream has said a little, and now waits for its tool.
    await load.pace(streams, 3, load.SECOND // 5000)
    await load.settled(proxy.stopwatch())
    after = proxy.resident()
    await load.end_streams(streams, apart=0)
    for stream in streams:
        stream.client.check()
    rig.audit(proxy)
    return before, after
