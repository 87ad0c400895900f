"""The bytes that the store writes for a reply, and for one with ten times the calls."""

from benchmarks.harness import load
from benchmarks.harness.memory import MIB
from benchmarks.harness.options import TOOLCARDS
from benchmarks.harness.proxies import Proxy
from benchmarks.harness.report import Target, figure, table
from benchmarks.harness.rig import Rig
from benchmarks.harness.scripts import AgentScript, escaped_json

_CHUNKS_PER_SECOND = 500
_CHARS_BEFORE_A_CALL = 500


async def writes(rig: Rig) -> None:
    few, rows = max(1, rig.options.many_calls // 10), []
    for name in rig.compared(TOOLCARDS):
        async with rig.fresh(name) as proxy:
            small, large = [await _written(rig, proxy, calls) for calls in (few, 10 * few)]
        rows.append((name, figure(small / MIB), figure(large / MIB), figure(large / small)))
        if name == TOOLCARDS:
            work = "Store writes for ten times the calls in a reply"
            rig.findings.targets.append(Target(work, large / small, "x", 12, 10))
    head = "Proxy", f"{few:,} calls, MiB", f"{10 * few:,} calls, MiB", "Ratio"
    table("Store writes for one reply", head, rows)


async def _written(rig: Rig, proxy: Proxy, calls: int) -> int:
    """All that the proxy's processes wrote during the reply, less what went to the client."""

    def so_far() -> int:
        return sum(process.io_counters().write_chars for process in proxy.tree())

    script = AgentScript([escaped_json(1024)] * calls, chars=_CHARS_BEFORE_A_CALL)
    [stream] = await load.open_streams(rig.backend, proxy, [script])
    await load.settled(proxy.stopwatch())
    before = so_far()
    await load.pace([stream], len(script.frames), load.SECOND // _CHUNKS_PER_SECOND)
    await load.end_streams([stream])
    await load.settled(proxy.stopwatch())
    stream.client.check()
    rig.audit(proxy)
    return so_far() - before - len(stream.client.received)
