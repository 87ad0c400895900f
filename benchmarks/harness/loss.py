"""Replies that a client saw finish and that the store lacks, after a hard time and `kill -9`."""

import asyncio
import sqlite3
import time
from contextlib import closing

from benchmarks.harness import load
from benchmarks.harness.options import TOOLCARDS
from benchmarks.harness.proxies import Proxy
from benchmarks.harness.report import Target, interleaved, progress, table
from benchmarks.harness.rig import Rig
from benchmarks.harness.scripts import AgentScript, escaped_json

_RESULT_BYTES = 10 * 1024
_BUSY_LOOPS = 3
_PAUSE_SECONDS = 3
_COMMIT_SECONDS = 120
_MOST_ROUNDS = 3
_WHOLE = """
    SELECT prompt FROM toolcards_replies AS reply
    JOIN toolcards_cards AS card ON reply_id = reply.id
    WHERE reply.state = 'done' AND card.state = 'success'
"""


async def loss(rig: Rig) -> None:
    count, names, rows, lost = rig.options.ending_streams, rig.compared(TOOLCARDS), [], 0
    for work, pause in (("CPU starvation", False), (f"A pause of {_PAUSE_SECONDS} s", True)):
        rounds: dict[str, list[int]] = {name: [] for name in names}
        for name in interleaved(names, min(rig.options.rounds, _MOST_ROUNDS)):
            async with rig.fresh(name) as proxy:
                rounds[name].append(one := await _round(rig, proxy, count, pause))
            progress(f"  {name:10} {one:,} lost")
        rows += [(work, name, "; ".join(map(str, found))) for name, found in rounds.items()]
        lost += sum(rounds[TOOLCARDS])
    head = "Under", "Proxy", "Finished and lost, by round"
    table(f"{count:,} replies that end together, then kill -9", head, rows)
    rig.findings.targets.append(Target(f"Finished replies lost, of {count:,}", lost, "", 0))


async def _round(rig: Rig, proxy: Proxy, count: int, pause: bool) -> int:
    assert proxy.process
    result = escaped_json(_RESULT_BYTES)
    scripts = (AgentScript([result]) for _ in range(count))
    streams = await load.open_streams(rig.backend, proxy, scripts)
    rig.audit(proxy)
    with rig.starving(0 if pause else _BUSY_LOOPS):
        wal = proxy.folder / "store.db-wal"
        written = wal.stat().st_mtime_ns
        for stream in streams:
            stream.feed.finish()
        if pause:
            deadline = time.monotonic() + _COMMIT_SECONDS
            while wal.stat().st_mtime_ns == written:  # until a commit is under way
                if time.monotonic() > deadline:
                    raise proxy.fault("It wrote nothing to its store.")
                await asyncio.sleep(0.001)
            proxy.process.suspend()
            await asyncio.sleep(_PAUSE_SECONDS)
            proxy.process.resume()
        for stream in streams:
            await stream.client.ended()
        proxy.process.kill()
    for stream in streams:
        stream.client.check()
        stream.client.close()
    # Read without Toolcards' own code, which would migrate a baseline's store.
    with closing(sqlite3.connect(proxy.folder / "store.db")) as store:
        stored = {prompt for (prompt,) in store.execute(_WHOLE)}
    return sum(stream.feed.script.prompt not in stored for stream in streams)
