"""The scanner alone on one long argument, beside @ai-sdk-tool/parser on the same deltas."""

import json
import time
from itertools import count
from typing import Any

from benchmarks.harness import install
from benchmarks.harness.options import TOOLCARDS
from benchmarks.harness.report import FaultError, figure, interleaved, progress, spread, table
from benchmarks.harness.rig import Rig
from toolcards import markup
from toolcards.markup.scanner import Scanner
from toolcards.model.events import CallUpdate
from toolcards.model.limits import Limits

_DELTA_CHARS = 30
_WARM_UP_KB = 10
# The peer takes many seconds a round.
_MOST_ROUNDS = 3


def cut(text: str, size: int) -> list[str]:
    return [text[at : at + size] for at in range(0, len(text), size)]


async def scanner(rig: Rig) -> None:
    names, size = rig.chosen(TOOLCARDS, "ai-sdk-tool"), rig.options.argument_kb
    (arguments, deltas), (_, warm_up) = _call(size), _call(_WARM_UP_KB)
    if "ai-sdk-tool" in names:
        rig.findings.versions["ai-sdk-tool"] = install.node_version("@ai-sdk-tool/parser")
    times: dict[str, list[float]] = {name: [] for name in names}
    for name in interleaved(names, min(rig.options.rounds, _MOST_ROUNDS)):
        seconds, inputs = (_ours if name == TOOLCARDS else _theirs)(warm_up, deltas)
        if inputs != [arguments]:
            raise FaultError(f"{name} did not read the call as it was written.")
        times[name].append(seconds)
        progress(f"  {name:12} {figure(seconds * 1000)} ms")
    rows = [
        (name, spread(s * 1e3 for s in found), spread(s * 1e6 / len(deltas) for s in found))
        for name, found in times.items()
    ]
    title = f"A {size} KB argument in {len(deltas):,} deltas of {_DELTA_CHARS} characters"
    table(title, ("Parser", "CPU, ms", "Per delta, µs"), rows)


def _call(kilobytes: int) -> tuple[dict[str, str], list[str]]:
    """A call that writes source code, so that it has quotes, braces and `<` to get past."""
    lines, size, numbers = [], 0, count()
    while size < kilobytes * 1000:
        number = next(numbers)
        lines.append(
            f'  if (rows.length < {number}) {{ show("<b>Row {number}</b> is missing"); }}\n'
        )
        size += len(lines[-1])
    arguments = {"path": "rows.js", "content": "".join(lines)[: kilobytes * 1000]}
    call = json.dumps({"name": "write_file", "arguments": arguments})
    return arguments, cut(f"I will write the file.\n<tool>{call}</tool>\nDone.", _DELTA_CHARS)


def _ours(warm_up: list[str], deltas: list[str]) -> tuple[float, list[Any]]:
    for given in (warm_up, deltas):
        started = time.process_time()
        reader = Scanner(markup.grammar(), Limits().markup_chars)
        pieces = [piece for delta in given for piece in reader.feed(delta)] + reader.finish()
        seconds = time.process_time() - started
    return seconds, [piece.input for piece in pieces if isinstance(piece, CallUpdate)]


def _theirs(warm_up: list[str], deltas: list[str]) -> tuple[float, list[Any]]:
    command = install.program("node", "Node 20"), install.node_peers() / "parse.js"
    given = json.dumps({"warmUp": warm_up, "deltas": deltas})
    answer = json.loads(install.output(*command, given=given))
    return answer["seconds"], answer["inputs"]
