"""Applying the history mode, and repairing what model APIs refuse.

The outcome is a list of steps. A step is an `Answer` whose calls all have a result, a valid name,
and an id that is valid and unique. They come last, unless the upstream itself put them elsewhere.
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace

from toolcards.history.memory import hash_of
from toolcards.jsontext import Json, canonical
from toolcards.markup import write_inline
from toolcards.model.cards import INTERRUPTED, Card
from toolcards.model.messages import (
    Answer,
    AnyMessage,
    Call,
    Change,
    Mode,
    Opaque,
    Part,
    Result,
    Text,
)

SHORT_ID = re.compile(r"[a-zA-Z0-9]{9}")
_NOT_IN_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_LONGEST_NAME = 64
# Gateways put Gemini's signature into the id, and need it back.
_SIGNED_ID = "__thought__"


@dataclass(frozen=True)
class Rules:
    """What one upstream asks of a history."""

    api: str
    upstream: str
    mode: Mode
    dialects: tuple[str, ...]
    valid_id: re.Pattern[str]
    # Reads a block that this API asked to have back.
    load_block: Callable[[Json], Opaque] = Opaque
    # Whether the calls that its provider ran go back as the blocks that they came in.
    takes_call_blocks: bool = False
    # Whether such a block holds fields of the message, and is no part of its content.
    blocks_are_fields: bool = False
    longest_name: int = _LONGEST_NAME
    # Whether the model of this name takes the client's ids whatever `valid_id` says.
    takes_any_id: Callable[[str], bool] = lambda model: False


def make_steps(
    turns: list[AnyMessage],
    rules: Rules,
    log: list[Change],
    declared: Container[str] = (),
    model: str = "",
) -> list[AnyMessage]:
    """`declared` holds the names of the request's tools."""
    repairer = _Repairer(rules, log, declared, any_id=rules.takes_any_id(model))
    whole = _whole_provider_calls(turns) if rules.takes_call_blocks else set()
    steps: list[AnyMessage] = []
    for turn in turns:
        if not isinstance(turn, Answer):
            steps.append(turn)
            continue
        parts = _apply_mode(turn.parts, rules, log, whole)
        as_issued = turn.own and rules.takes_call_blocks and parts == turn.parts
        groups = [parts] if as_issued else list(_split(parts, log))
        for parts in groups:
            step = Answer(
                [repairer.repair(p, turn.own) if isinstance(p, Call) else p for p in parts]
            )
            step.own, step.handle = turn.own, turn.handle
            if step.calls or parts is groups[-1]:  # DeepSeek wants its reasoning on each tool turn
                step.extra, step.reasoning, step.restored = (
                    turn.extra,
                    turn.reasoning,
                    turn.restored,
                )
            steps.append(step)
    return steps


def _whole_provider_calls(turns: list[AnyMessage]) -> set[str]:
    """The calls run by the provider that can go back as blocks.

    A result may come a reply after its call, so the last reply may also end without one.
    """
    uses: set[str] = set()
    whole: set[str] = set()
    for turn in turns:
        for part in turn.parts if isinstance(turn, Answer) else ():
            if isinstance(part, Opaque) and (owner := part.call_id) is not None:
                if not part.is_result:
                    uses.add(owner)
                if owner in uses and (part.is_result or turn is turns[-1]):
                    whole.add(owner)
    return whole


def _apply_mode(parts: list[Part], rules: Rules, log: list[Change], whole: set[str]) -> list[Part]:
    as_cards = {part.card.tool_use_id for part in parts if isinstance(part, Call) and part.card}
    out: list[Part] = []
    number = 0
    for part in parts:
        if isinstance(part, Opaque) and (owner := part.call_id) is not None:
            if owner in whole or (
                rules.takes_call_blocks and part.context is None and owner not in as_cards
            ):
                out.append(part)
            else:
                log.append(Change("converted", f"Left out a block of the server call {owner}."))
        elif not (isinstance(part, Call) and part.runner == "backend" and part.card):
            out.append(part)
        elif part.card.dialect == rules.api and part.card.tool_use_id in whole:
            continue
        elif rules.mode == "off":
            if out and isinstance(last := out[-1], Text) and last.text.strip():
                out[-1] = Text(last.text, {**last.extra, **_breakpoint(part)})
        elif rules.mode == "inline":
            number += 1
            out.append(_Inline(write_inline(part.card, number, rules.dialects), _breakpoint(part)))
        else:
            out.append(_native(part, part.card))
    had_cards = any(isinstance(part, Call) and part.runner == "backend" for part in parts)
    return _merge_text(out) if had_cards else out


class _Inline(Text):
    """A call written as text."""


def _merge_text(parts: list[Part]) -> list[Part]:
    """Join each stretch of text, keeping the boundaries that carry fields of their own."""
    merged: list[Part] = []
    pieces: list[str] = []
    after_fence = False
    for part in parts:
        if isinstance(part, Text):
            fence = isinstance(part, _Inline) and part.text.startswith("```")
            mid_line = bool(pieces) and not pieces[-1].endswith("\n")
            if (fence and mid_line) or (after_fence and not part.text.startswith("\n")):
                pieces.append("\n")
            after_fence = fence
            if not part.extra and (part.text or not pieces):
                pieces.append(part.text)
            if not part.extra:
                continue
        if pieces:
            merged.append(Text("".join(pieces)))
            pieces = []
        merged.append(part)
    return [*merged, Text("".join(pieces))] if pieces else merged


def _breakpoint(call: Call) -> Json:
    """The cache breakpoint that the client set on a card, which goes to what replaces the card."""
    marks = {**call.extra, **(call.result.extra if call.result else {})}
    return {"cache_control": marks["cache_control"]} if "cache_control" in marks else {}


def _native(call: Call, card: Card) -> Call:
    result = Result("", card.outcome, card.state != "success", _breakpoint(call))
    # MindRoom's ids are counters, and no API issued them.
    issued = card.tool_use_id if card.tool_use_id and not card.tool_use_id.isdigit() else ""
    return Call(issued, card.name, card.input, result, runner="backend")


def _split(parts: list[Part], log: list[Change]) -> Iterator[list[Part]]:
    """Whatever follows a call opens the next step, unless it is another call or blank."""
    step: list[Part] = []
    for part in parts:
        previous = step[-1] if step else None
        if isinstance(previous, Call) and not isinstance(part, Call):
            if previous.runner == "client":
                log.append(Change("misplaced_call", f"Ended a message at the call {previous.id}."))
            if _is_blank(part):
                continue
            yield step
            step = []
        elif isinstance(part, Call) and part.runner == "backend" and _is_blank(previous):
            step.pop()
        step.append(part)
    yield step


def _is_blank(part: Part | None) -> bool:
    return isinstance(part, Text) and not part.text.strip()


class _Repairer:
    """Ids are handed out in order, so a step never changes when the conversation grows."""

    def __init__(
        self, rules: Rules, log: list[Change], declared: Container[str], *, any_id: bool
    ) -> None:
        self._any_id = any_id
        self._rules = rules
        self._declared = declared
        self._log = log
        self._used: set[str] = set()
        self._made: Counter[str] = Counter()

    def repair(self, sent: Call, own: bool | None) -> Call:
        """What the upstream issued itself, which `own` says, it takes back."""
        call, label = replace(sent), sent.id or sent.name
        if call.result is None:
            self._note(call, Change("missing_result", f"Gave {label} an error result."))
            call.result = Result("", INTERRUPTED, failed=True)
        takes_fields = call.card and (self._rules.blocks_are_fields or own)
        if call.card and call.card.runner == "client" and takes_fields:
            call.extra = {**call.issued_fields(self._rules.api), **call.extra}
        by_client = call.runner == "client"
        longest = self._rules.longest_name if by_client else _LONGEST_NAME
        name = _NOT_IN_NAME.sub("_", call.name)[:longest] or "tool"
        is_function = call.extra.get("type", "function") in ("function", None)
        if name != call.name and is_function and not (call.name and call.name in self._declared):
            self._note(call, Change("name", f"Renamed the tool of {label} to {name}."))
            call.name = name
        taken = self._any_id or own or (own is None and _SIGNED_ID in call.id)
        valid = self._rules.valid_id.fullmatch(call.id) or (
            by_client and call.id and taken and self._rules.valid_id is not SHORT_ID
        )
        if call.id in self._used or not valid:
            call.id = self._new_id(call)
            self._note(call, Change("id", f"Gave {label} the id {call.id}."))
        self._used.add(call.id)
        return call

    def _new_id(self, call: Call) -> str:
        seed = hash_of(call.id, call.name, canonical(call.input).decode())
        while True:
            self._made[seed] += 1
            made = hash_of(seed, str(self._made[seed]))[:9]
            if made not in self._used:
                return made

    def _note(self, call: Call, change: Change) -> None:
        if call.runner == "client":  # shaping a card is no repair, and has been noted already
            self._log.append(change)
