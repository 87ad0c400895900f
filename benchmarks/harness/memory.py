"""Memory per idle stream, after a short request and after a long history."""

import asyncio
from collections.abc import Callable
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
_REST_SECONDS = 2.5
_HISTORY_TURNS = 200
_HISTORY_BYTES = MIB // 2


async def memory(rig: Rig) -> None:
    count = rig.options.idle_streams
    each = await _compare(rig, f"{count:,} idle streams", count, _short, "nginx", "portkey")
    rig.findings.targets.append(
        Target(f"Memory per idle stream, at {count:,}", each, " KiB", 64, 32)
    )


async def waiting(rig: Rig) -> None:
    count, work = rig.options.long_streams, "after a 0.5 MiB history"
    each = await _compare(rig, f"{count:,} streams that wait {work}", count, _long)
    rig.findings.targets.append(Target(f"Memory per waiting stream {work}", each, " KiB", 64, 32))


def _short() -> Script:
    return Script(5, (2, 3))


def _long() -> Script:
    script, words = _short(), "and so on " * (_HISTORY_BYTES // _HISTORY_TURNS // 20)
    script.history = [
        {"role": role, "content": f"Turn {turn} of {script.number}: {words}"}
        for turn in range(_HISTORY_TURNS)
        for role in ("user", "assistant")
    ]
    return script


async def _compare(
    rig: Rig, work: str, count: int, script: Callable[[], Script], *peers: str
) -> float:
    """Prints the table, and returns the KiB of one stream in Toolcards."""
    names = rig.compared(TOOLCARDS, *peers)
    at_rest: dict[str, list[float]] = {name: [] for name in names}
    each: dict[str, list[float]] = {name: [] for name in names}
    for name in interleaved(names, min(rig.options.rounds, _MOST_ROUNDS)):
        # A process that has been busy would put the streams in memory that it already has.
        async with rig.fresh(name) as proxy:
            before, after = await _round(rig, proxy, count, script)
        at_rest[name].append(before / MIB)
        each[name].append((after - before) / count / 1024)
        progress(f"  {name:10} {figure(each[name][-1])} KiB a stream")
    rows = [(name, spread(each[name]), spread(at_rest[name])) for name in names]
    table(f"Memory at {work}", ("Proxy", "Per stream, KiB", "At rest, MiB"), rows)
    return median(each[TOOLCARDS])


async def _at_rest(proxy: Proxy) -> int:
    await load.settled(proxy.stopwatch())
    await asyncio.sleep(_REST_SECONDS)
    return proxy.resident()


async def _round(
    rig: Rig, proxy: Proxy, count: int, script: Callable[[], Script]
) -> tuple[int, int]:
    warm_up = (script() for _ in range(_WARM_UP_REQUESTS))
    await load.ask_all(rig.backend, proxy, warm_up, 2)
    before = await _at_rest(proxy)
    streams = await load.open_streams(rig.backend, proxy, (script() for _ in range(count)))
    # Each stream has said a little, and now waits for its tool.
    await load.pace(streams, 3, load.SECOND // 5000)
    after = await _at_rest(proxy)
    await load.end_streams(streams, apart=0)
    for stream in streams:
        stream.client.check()
    rig.audit(proxy)
    return before, after
