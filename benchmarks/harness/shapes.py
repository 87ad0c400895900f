"""Whether ten times the input costs ten times, for text that is made to be slow."""

import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from benchmarks.harness.report import FaultError, Target, figure, progress, spread, table
from benchmarks.harness.rig import Rig
from benchmarks.harness.scanner import cut
from benchmarks.harness.scripts import MODEL, Script, frame
from toolcards import markup
from toolcards.clients.cards import CardsEncoder
from toolcards.model.limits import Limits
from toolcards.protocols.decoder import DecoderOptions
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.openai_chat.decoder import ChatDecoder
from toolcards.runs.pipeline import Pipeline
from toolcards.runs.recording import mint_card_id

_DELTA_CHARS = 7
_MOST_ROUNDS = 3
_LEAST_SECONDS = 0.01
# Linear work gives 10 and quadratic work 100. The rest is room for noise and the CPU's caches.
_WORST_RATIO = 15


class Shape(NamedTuple):
    """`head`, and then `unit` again and again. If the unit is a `call`, each makes a card."""

    head: str
    unit: str | Callable[[int], str]
    call: bool = False

    def build(self, chars: int) -> tuple[str, int]:
        units, size = list[str](), 0
        while size < chars:
            units.append(self.unit if isinstance(self.unit, str) else self.unit(len(units)))
            size += len(units[-1])
        return self.head + "".join(units), len(units) if self.call else 0


def _start(number: int) -> str:
    return f'<tool id="{number:06}" state="start">f(a=1)</tool> '


SHAPES = {
    "Plain prose": Shape("", "Some words. "),
    "Endless `<`": Shape("", "<"),
    "Endless `<tool`": Shape("", "<tool"),
    "Endless backticks": Shape("", "`"),
    "Code spans": Shape("", "`a` "),
    "Backtick runs that never match": Shape("", lambda number: "`" * (number + 1) + "a "),
    "Fences that never close": Shape("", "```json\n"),
    "MindRoom tag, unclosed": Shape('<tool id="1" state="start">f(', "a=1, "),
    "MindRoom attribute, unclosed": Shape('<tool id="', "a"),
    "MindRoom openers": Shape("", '<tool id="1" state="start">f('),
    "JSON tag, unclosed string": Shape('<tool>{"name": "f", "args": {"a": "', "</tool> "),
    "JSON tag, endless nesting": Shape('<tool>{"name": "f", "args": ', "["),
    "JSON tag openers": Shape("", '<tool>{"name": "'),
    "Line tag, unclosed": Shape("<tool>\nname: f\nresult: ", "a < b "),
    "Line tag openers": Shape("", "<tool>\nname: f\n"),
    "JSON fence, unclosed": Shape('```json\n{"tool_call": {"name": "f", "args": [', "1,\n"),
    "JSON fence openers": Shape("", '```json\n{"tool_call": {"name": "\n```\n'),
    "Details, unclosed": Shape('<details type="tool_calls" name="f">', "<b>a</b> "),
    "Details attributes": Shape("<details", lambda number: f' a{number:06}="b"'),
    "Details openers": Shape("", '<details type="tool_calls" name="f">'),
    "Many open cards": Shape("", _start, call=True),
    "Many open cards after a lone backtick": Shape("a ` b ", _start, call=True),
}


async def shapes(rig: Rig) -> None:
    chars, rounds = rig.options.shape_chars, min(rig.options.rounds, _MOST_ROUNDS)
    rows, ratios = [], {}
    for name, shape in SHAPES.items():
        row = [name]
        inputs = shape.build(chars), shape.build(10 * chars)
        for way, size in (("whole", None), ("in deltas", _DELTA_CHARS)):
            pairs = [[_cost(name, *given, size) for given in inputs] for _ in range(rounds)]
            grown = [large / small for small, large in pairs]
            ratios[f"{name}, {way}"] = median(grown)
            row += figure(median(large for _, large in pairs) * 1000), spread(grown)
        rows.append(row)
        progress(f"  {name}: {row[2]} whole, {row[4]} in deltas")
    head = "Shape", "Whole, ms", "Ratio", f"In deltas of {_DELTA_CHARS}, ms", "Ratio"
    table(f"CPU for {10 * chars:,} characters, and its ratio to that for {chars:,}", head, rows)
    worst = max(ratios, key=ratios.__getitem__)
    work = f"Cost of ten times the input, at worst ({worst})"
    rig.findings.targets.append(Target(work, ratios[worst], "x", _WORST_RATIO))


def _cost(name: str, text: str, cards: int, size: int | None) -> float:
    """CPU seconds from the upstream's bytes to the client's. Quick inputs are run repeatedly."""
    empty = Script(0)
    deltas = (frame(empty.number, {"content": delta}) for delta in cut(text, size or len(text)))
    reads = [empty.opening, *deltas, empty.closing]
    runs, started = 0, time.process_time()
    while (seconds := time.process_time() - started) < _LEAST_SECONDS:
        grammar, limits = markup.grammar(), Limits(cards_per_reply=cards + 1)
        decoder = ChatDecoder(DecoderOptions(grammar, limits.frame_bytes))
        encoder = CardsEncoder(EncoderOptions("shape", 0, MODEL, True, "openai", {}))
        pipeline = Pipeline(grammar, limits, mint_card_id)
        for data in reads:
            for event in pipeline.feed(decoder.feed(data)):
                encoder.encode(event)
        runs += 1
    ledger = pipeline.choices[0].ledger
    if len(ledger.cards) != cards or (not cards and ledger.text != text):
        raise FaultError(f"{name}: text was changed, or {len(ledger.cards)} cards are not {cards}.")
    return seconds / runs
