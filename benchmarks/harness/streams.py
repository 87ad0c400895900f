"""CPU per chunk, and added latency, on evenly paced streams."""

import asyncio
from dataclasses import dataclass
from statistics import median

from benchmarks.harness import load
from benchmarks.harness.options import DIRECT, TOOLCARDS
from benchmarks.harness.proxies import Proxy
from benchmarks.harness.report import Target, figure, interleaved, progress, spread, table
from benchmarks.harness.rig import Rig
from benchmarks.harness.scripts import Script

_WARM_UP_SECONDS = 1.0


@dataclass(frozen=True)
class Round:
    """Times are in microseconds."""

    chunks: int
    # CPU per chunk: with the requests' starts and ends, and only while the chunks flowed.
    cpu: float
    flowing: float
    p50: float
    p99: float
    merged: int
    # Chunks that arrived after their stream's next one was due.
    late: int
    lagged: bool


async def chunks(rig: Rig) -> None:
    count = rig.options.streams
    rounds = await _compare(rig, count, "nginx", "portkey")
    work = f"CPU per chunk, {count} streams"
    if "nginx" in rounds:
        ratio, lagged = _ratio(rounds, TOOLCARDS, "nginx")
        rig.findings.targets.append(Target(work, ratio, "x nginx", 2, 1.5, lagged=lagged))
    if "portkey" in rounds:
        ratio, lagged = _ratio(rounds, "portkey", TOOLCARDS)
        target = Target(f"{work}, against Portkey", ratio, "x cheaper", 1.5, 3, True, lagged)
        rig.findings.targets.append(target)


async def few(rig: Rig) -> None:
    count = rig.options.few_streams
    rounds = await _compare(rig, count, "litellm")
    if "litellm" in rounds:
        ratio, lagged = _ratio(rounds, "litellm", TOOLCARDS)
        work = f"CPU per chunk, {count} streams, against LiteLLM"
        rig.findings.targets.append(Target(work, ratio, "x cheaper", 5, 12, True, lagged))


async def _compare(rig: Rig, count: int, *peers: str) -> dict[str, list[Round]]:
    options, proxies = rig.options, await rig.shared(DIRECT, TOOLCARDS, *peers)
    for proxy in proxies:
        if proxy.process:
            await _round(rig, proxy, count, _WARM_UP_SECONDS)
    rounds: dict[str, list[Round]] = {proxy.name: [] for proxy in proxies}
    for proxy in interleaved(proxies, options.rounds):
        # A direct connection gives only the latency to subtract, and needs little time for that.
        one = await _round(rig, proxy, count, options.seconds / (1 if proxy.process else 4))
        rounds[proxy.name].append(one)
        cost = f"{figure(one.cpu)} µs a chunk, {figure(one.flowing)} while flowing, "
        lag = f"{one.merged} merged, {one.late} late{', LAGGED' if one.lagged else ''}"
        progress(f"  {proxy.name:10} {cost if proxy.process else ''}{lag}")
    _print(f"{count} streams at {options.rate} chunks/s", rounds)
    return rounds


async def _round(rig: Rig, proxy: Proxy, count: int, seconds: float) -> Round:
    steps, period = max(4, round(seconds * rig.options.rate)), load.SECOND // rig.options.rate
    gap, total = period // count, steps * count
    scripts = [Script(steps, call) for call in load.spread_calls(count, steps)]
    used = proxy.stopwatch()
    streams = await load.open_streams(rig.backend, proxy, scripts)
    opened = await load.settled(used)
    start, sent = await load.pace(streams, steps, gap)
    await asyncio.sleep(period / load.SECOND)
    flowed = used()
    await load.end_streams(streams)
    ended = await load.settled(used)
    rig.audit(proxy)

    delays, merged, late = [], 0, 0
    for number, stream in enumerate(streams):
        for step, arrival in enumerate(stream.client.check()):
            turn = step * count + number
            delays.append((arrival.at - sent[turn]) / 1000)
            merged += arrival.merged
            late += arrival.at > start + turn * gap + period
    delays.sort()
    return Round(
        chunks=total,
        cpu=ended / total / 1000,
        flowing=(flowed - opened) / total / 1000,
        p50=delays[total // 2],
        p99=delays[total * 99 // 100],
        merged=merged,
        late=late,
        lagged=100 * max(late, merged) / total > rig.options.late_percent,
    )


def _counted(rounds: list[Round]) -> list[Round]:
    """Lag makes a proxy look cheaper, so such rounds are shown only if there are no others."""
    return [one for one in rounds if not one.lagged] or rounds


def _ratio(rounds: dict[str, list[Round]], over: str, under: str) -> tuple[float, list[str]]:
    above, below = (median(one.cpu for one in _counted(rounds[name])) for name in (over, under))
    lagged = [name for name in (over, under) if all(one.lagged for one in rounds[name])]
    return above / below, lagged


def _print(work: str, rounds: dict[str, list[Round]]) -> None:
    direct = rounds[DIRECT]
    p50, p99 = median(one.p50 for one in direct), median(one.p99 for one in direct)
    costs, delays = [], [(DIRECT, spread(r.p50 for r in direct), spread(r.p99 for r in direct))]
    for name, found in rounds.items():
        if name == DIRECT:
            continue
        counted, clean = _counted(found), sum(not one.lagged for one in found)
        mark = "" if clean else ", **lagged**"
        costs.append(
            (
                name,
                spread(one.cpu for one in counted) + mark,
                spread(one.flowing for one in counted) + mark,
                f"{clean} of {len(found)}",
                *(f"{sum(getattr(r, n) for r in found):,}" for n in ("chunks", "merged", "late")),
            )
        )
        # Lag is what latency is about, so here every round counts.
        added = spread(one.p50 - p50 for one in found), spread(one.p99 - p99 for one in found)
        delays.append((f"added by {name}", *added))
    head = "Proxy", "CPU per chunk, µs", "While flowing, µs", "Rounds without lag"
    table(f"CPU at {work}", (*head, "Chunks", "Merged", "Late"), costs)
    table(f"Latency at {work}", ("Path", "p50, µs", "p99, µs"), delays)
