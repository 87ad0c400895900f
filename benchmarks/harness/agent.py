"""CPU per turn of an agent: a long history to restore, many calls, and large results."""

from collections.abc import Sequence
from time import monotonic_ns
from typing import NamedTuple

from benchmarks.harness import load
from benchmarks.harness.client import Client
from benchmarks.harness.options import TOOLCARDS
from benchmarks.harness.proxies import Proxy
from benchmarks.harness.report import figure, interleaved, progress, spread, table
from benchmarks.harness.rig import Rig
from benchmarks.harness.scripts import AgentScript, escaped_json

_SMALL = 1024


class Turn(NamedTuple):
    """In milliseconds."""

    cpu: float
    first_byte: float
    last_byte: float


async def agent(rig: Rig) -> None:
    options, proxies, rows = rig.options, await rig.shared(TOOLCARDS), []
    small = [escaped_json(_SMALL)] * options.calls
    step = options.result_kb ** (1 / max(1, options.calls - 1))
    mixed = [escaped_json(round(_SMALL * step**index)) for index in range(options.calls)]
    history = await _converse(rig, proxies, small)
    for earlier in ([], history):
        for sizes, results in (("1", small), (f"1 to {options.result_kb:,}", mixed)):
            turns: dict[str, list[Turn]] = {proxy.name: [] for proxy in proxies}
            for proxy in interleaved(proxies, options.rounds):
                turns[proxy.name].append(one := await _turn(rig, proxy, results, earlier))
                progress(f"  {proxy.name:10} {figure(one.cpu)} ms a turn")
            for name, found in turns.items():
                rows.append(
                    (len(earlier) // 2, sizes, name, *map(spread, zip(*found, strict=True)))
                )
    head = "Earlier turns", "Results, KB", "Proxy", "CPU, ms", "To first byte, ms", "To last, ms"
    table(f"An agent's turn of {options.calls} calls", head, rows)


async def _converse(rig: Rig, proxies: Sequence[Proxy], results: Sequence[str]) -> list[object]:
    """Has the earlier turns stored, and returns them as a client that keeps only text would."""
    scripts = [AgentScript(results) for _ in range(rig.options.turns)]
    for proxy in proxies:
        await load.ask_all(rig.backend, proxy, iter(scripts), 1)
    return [
        {"role": role, "content": content}
        for script in scripts
        for role, content in (("user", script.prompt), ("assistant", script.text))
    ]


async def _turn(rig: Rig, proxy: Proxy, results: Sequence[str], history: list[object]) -> Turn:
    script, client = AgentScript(results, history), await Client.connect(proxy)
    feed, used = rig.backend.expect(script, held=True), proxy.stopwatch()
    asked = monotonic_ns()
    client.ask(script)
    await client.begun()
    begun = monotonic_ns()
    await load.end_streams([load.Stream(feed, client)], apart=0)
    ended = monotonic_ns()
    cpu = await load.settled(used)
    client.check()
    rig.audit(proxy)
    expected = len(history) // 2 * rig.options.calls
    if feed.calls_in_history != expected:
        raise proxy.fault(f"It restored {feed.calls_in_history:,} calls, not {expected:,}.")
    return Turn(cpu / 1e6, (begun - asked) / 1e6, (ended - asked) / 1e6)
