"""The two kinds of load: streams that are held open and fed, and requests answered at once."""

import asyncio
import ctypes
import gc
import os
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from time import monotonic_ns
from typing import NamedTuple

from benchmarks.harness.backend import Backend, Feed
from benchmarks.harness.client import Client
from benchmarks.harness.proxies import Proxy
from benchmarks.harness.scripts import Script

SECOND = 10**9
# Streams open and end this far apart, so that a proxy cannot save work by taking them together.
_APART_SECONDS = 0.002
_MOST_OPENING = 50
_CLOCK_MONOTONIC = _ABSOLUTE = 1


class Stream(NamedTuple):
    feed: Feed
    client: Client


def spread_calls(streams: int, steps: int) -> list[tuple[int, int]]:
    """Each stream's call, from step to step. They are spread evenly, and run for a quarter."""
    starts = (number * (steps - steps // 4) // streams for number in range(streams))
    return [(start, start + steps // 4) for start in starts]


async def open_streams(backend: Backend, proxy: Proxy, scripts: Iterable[Script]) -> list[Stream]:
    streams: list[Stream] = []
    for script in scripts:
        client = await Client.connect(proxy)
        streams.append(Stream(backend.expect(script, held=True), client))
        client.ask(script)
        await asyncio.sleep(_APART_SECONDS)
        if len(streams) > _MOST_OPENING:
            await streams[-_MOST_OPENING].client.begun()
    for stream in streams:
        await stream.client.begun()
    return streams


async def end_streams(streams: Sequence[Stream], apart: float = _APART_SECONDS) -> None:
    for stream in streams:
        stream.feed.finish()
        await asyncio.sleep(apart)
    for stream in streams:
        await stream.client.ended()
        stream.client.close()


async def pace(streams: Sequence[Stream], steps: int, gap: int) -> tuple[int, list[int]]:
    """Send one chunk every `gap` nanoseconds, to each stream in turn.

    Returns when the first was due, and when each was sent. The loop's own timers count in
    milliseconds and would send chunks in bursts, so this uses a timerfd.
    """
    loop, libc = asyncio.get_running_loop(), ctypes.CDLL(None)
    total, sent, done = steps * len(streams), list[int](), asyncio.Event()
    timer, start = libc.timerfd_create(_CLOCK_MONOTONIC, os.O_CLOEXEC), monotonic_ns() + gap

    def tick() -> None:
        (due,) = struct.unpack("Q", os.read(timer, 8))
        for _ in range(min(due, total - len(sent))):
            feed = streams[len(sent) % len(streams)].feed
            sent.append(monotonic_ns())
            feed.step()
        if len(sent) == total:
            done.set()

    schedule = struct.pack("4l", *divmod(gap, SECOND), *divmod(start, SECOND))
    if libc.timerfd_settime(timer, _ABSOLUTE, schedule, None):
        raise OSError("Cannot set a timerfd.")
    loop.add_reader(timer, tick)
    gc.disable()  # a pause here would be taken for the proxy's
    try:
        await done.wait()
    finally:
        gc.enable()
        loop.remove_reader(timer)
        os.close(timer)
    return start, sent


async def ask_all(
    backend: Backend, proxy: Proxy, scripts: Iterator[Script], concurrency: int
) -> list[int]:
    """Make and check a request for each script, on kept connections. Returns how long each took."""
    took: list[int] = []

    async def work() -> None:
        client = await Client.connect(proxy)
        try:
            for script in scripts:
                backend.expect(script, held=False)
                asked = monotonic_ns()
                client.ask(script)
                await client.ended()
                took.append(monotonic_ns() - asked)
                client.check()
        finally:
            client.close()

    async with asyncio.TaskGroup() as group:
        for _ in range(concurrency):
            group.create_task(work())
    return took


async def settled(used: Callable[[], int]) -> int:
    """A stopwatch's reading once the proxy has gone quiet, so that work it put off is counted."""
    before = used()
    for _ in range(50):
        await asyncio.sleep(0.1)
        if (now := used()) - before < SECOND // 500:
            break
        before = now
    return now
