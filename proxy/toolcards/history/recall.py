"""Putting back into a reply what its client lost."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Literal

from msgspec import structs

from toolcards import markup
from toolcards.display import reports_failure
from toolcards.display.patches import CHANGES, changes_total
from toolcards.history import memory
from toolcards.history.anchors import move_anchors, weave
from toolcards.history.locate import Seen
from toolcards.history.memory import KeptBlock, Turn
from toolcards.history.replies import card_id_of, joined
from toolcards.history.steps import Rules
from toolcards.markup import markdown, mindroom
from toolcards.markup.dialect import Grammar
from toolcards.markup.scanner import Scanner
from toolcards.model.cards import Card, State, call_text, read_outcome
from toolcards.model.events import CallUpdate
from toolcards.model.ledger import Ledger
from toolcards.model.limits import Limits
from toolcards.model.messages import Answer, Call, Change, Opaque, Part, Text
from toolcards.model.request import Request

# The dialect of a call that was rebuilt from what a client sent back.
UNKNOWN = "unknown"


def blocks_of(turn: Turn, rules: Rules) -> list[tuple[KeptBlock, Opaque]]:
    return [
        (kept, replace(rules.load_block(kept.block), context=turn.context))
        for kept in turn.blocks
        if kept.api == rules.api and not rules.blocks_are_fields
    ]


class Recaller:
    def __init__(
        self,
        by_card: Mapping[str, tuple[Turn, Card]],
        request: Request,
        rules: Rules,
        limits: Limits,
        log: list[Change],
    ) -> None:
        # Calls that the client ran, which the store has not yet seen a result for, each with the
        # id of its turn. Where one stored call stands for several, the last of them counts.
        self.finished: dict[str, tuple[str, Card]] = {}
        self._by_card = by_card
        self._rules = rules
        self._protocol = request.protocol
        self._grammar = _grammar(rules.dialects)
        self._keeps_blocks = request.keeps_blocks
        self._limits = limits
        self._log = log

    def recall(self, seen: Seen) -> Answer:
        answer = self._recall(seen)
        if any(_is_proxys_own(call) for call in answer.calls if call.name == CHANGES):
            return replace(answer, parts=[p for p in answer.parts if not _is_proxys_own(p)])
        return answer

    def _recall(self, seen: Seen) -> Answer:
        answer, stored = joined([reply.answer for reply in seen.replies]), seen.turn
        if not stored:
            return replace(answer, parts=self._as_sent(answer, scan=True))
        done = self._complete_client_calls(answer, stored)
        self.finished.update((card.id, (stored.id, card)) for card in done)
        if stored.showings or not answer.parts:
            parts = self._from_store(seen, stored, answer)
        elif self._keeps_blocks and _came_whole(answer, stored, self._protocol):
            parts = self._as_sent(answer, scan=False)
        else:
            parts = self._restored(seen, stored, answer)
        return self._with_origin(replace(answer, parts=parts), stored)

    def _with_origin(self, answer: Answer, stored: Turn) -> Answer:
        if not stored.upstream:
            return answer
        answer.own = stored.upstream == self._rules.upstream
        answer.handle = stored.handle if answer.own else {}
        if answer.own and self._rules.blocks_are_fields:
            kept = (one.block for one in stored.blocks if one.api == self._rules.api)
            sent = answer.extra if self._protocol == self._rules.api else {}
            answer.restored = {k: v for block in kept for k, v in block.items() if not sent.get(k)}
            if answer.restored:
                self._log.append(Change("restored", f"Put back {', '.join(answer.restored)}."))
        return answer

    def _complete_client_calls(self, answer: Answer, stored: Turn) -> list[Card]:
        """Give the calls their lost fields, and return the cards that now have a result."""
        cards: defaultdict[str | None, list[Card]] = defaultdict(list)
        for card in reversed(stored.cards):
            if card.runner == "client":
                cards[card.tool_use_id].append(card)
                cards[card.id].append(card)
        finished = []
        for call in answer.calls:
            fitting = cards[call.id] or (card_id_of(call) and cards[card_id_of(call)])
            if call.runner == "backend" or not fitting:
                continue
            card = call.card = fitting.pop()
            if call.issued_fields(self._rules.api).keys() - call.extra.keys():
                self._log.append(Change("restored", f"Put back the lost fields of {call.id}."))
            if call.result and card.state == "pending":
                ended = _card_of(call)
                finished.append(structs.replace(card, state=ended.state, result=ended.result))
        return finished

    def _restored(self, seen: Seen, stored: Turn, answer: Answer) -> list[Part]:
        cards = [card for card in stored.cards if card.runner == "backend"]
        blocks = [] if seen.edits else blocks_of(stored, self._rules)
        # A view may have shown other text than the backend wrote, as it does for a thought.
        if not (cards or blocks or _is_reworded(seen, stored)):
            return answer.parts
        parts = self._woven(seen, stored, cards, answer)
        sent = [] if blocks else [p for p in answer.parts if isinstance(p, Opaque)]
        return [*sent, *parts, *(call for call in answer.calls if call.runner == "client")]

    def _from_store(self, seen: Seen, stored: Turn, answer: Answer) -> list[Part]:
        """For a turn that the client has in several replies, or in none."""
        unknown = (call for call in answer.calls if call.runner == "client" and not call.card)
        return [*self._woven(seen, stored, stored.cards, answer), *unknown]

    def _woven(self, seen: Seen, stored: Turn, cards: Sequence[Card], answer: Answer) -> list[Part]:
        if (edited := seen.edited_text) is None:
            blocks = blocks_of(stored, self._rules)
            parts = weave(stored.text, cards, blocks, answer.calls)
            note = f"Restored {len(cards)} calls and {len(blocks)} blocks from the store."
        else:
            parts = weave(edited, move_anchors(cards, stored.text, edited), (), answer.calls)
            note = f"Restored {len(cards)} calls from the store into text that was changed."
        self._log.append(Change("restored", note))
        _keep_last_extra(answer.parts, parts)
        return parts

    def _as_sent(self, answer: Answer, *, scan: bool) -> list[Part]:
        parts: list[Part] = []
        numbers = count()
        for part in answer.parts:
            if isinstance(part, Text) and scan:
                parts += self._read_markup(part, lambda: f"sent_{next(numbers)}")
                continue
            if isinstance(part, Call) and part.runner == "backend":
                known = self._by_card.get(part.id)
                part.card = known[1] if known else _card_of(part)
                kind: Literal["restored", "converted"] = "restored" if known else "converted"
                self._log.append(Change(kind, f"Took {part.id} for a call that the backend ran."))
            parts.append(part)
        return parts

    def _read_markup(self, text: Text, mint: Callable[[], str]) -> list[Part]:
        if not self._grammar.opener.search(text.text):
            return [text]
        scanner = Scanner(self._grammar, self._limits.markup_chars)
        ledger = Ledger(mint, self._limits)
        pieces = [*scanner.feed(text.text), *scanner.finish()]
        for piece in pieces:
            if isinstance(piece, CallUpdate) and ledger.accepts(piece):
                ledger.note(piece)
            else:
                ledger.pieces.append(piece if isinstance(piece, str) else piece.raw)
        ledger.close()
        found = [piece.raw for piece in pieces if isinstance(piece, CallUpdate)]
        if not ledger.cards or self._is_as_written(found, ledger.cards):
            return [text]
        self._log.append(Change("converted", f"Read {len(ledger.cards)} calls from markup."))
        parts = weave(ledger.text, ledger.cards)
        _keep_last_extra([text], parts)
        return parts

    def _is_as_written(self, found: list[str], cards: list[Card]) -> bool:
        """Whether this markup is already what inline history would make of it."""
        return self._rules.mode == "inline" and found == [
            markup.write_inline(card, card.index + 1, self._rules.dialects) for card in cards
        ]


def _is_proxys_own(part: Part) -> bool:
    """The backend made no such call, so no history has it."""
    if not (isinstance(part, Call) and part.runner == "backend"):
        return False
    return bool(changes_total(part.name, part.input))


def _is_reworded(seen: Seen, stored: Turn) -> bool:
    return not seen.edits and stored.shown != memory.text_hash(stored.text)


def _came_whole(answer: Answer, stored: Turn, protocol: str) -> bool:
    """Whether the client kept the reply's blocks, and not only some kinds."""
    if any(kept.api != protocol for kept in stored.blocks):
        return False
    if any(call.runner == "backend" for call in answer.calls):
        return True
    lost_cards = any(c.runner == "backend" and c.dialect != protocol for c in stored.cards)
    return not lost_cards and any(isinstance(part, Opaque) for part in answer.parts)


@cache
def _grammar(dialects: tuple[str, ...]) -> Grammar:
    # Any view may have written the markup, so the tags and Markdown views' own are always read.
    names = tuple(dict.fromkeys((*dialects, mindroom.NAME)))
    return Grammar([*markup.grammar(names).dialects, markdown.DIALECT])


def _keep_last_extra(old: list[Part], new: list[Part]) -> None:
    """A cache breakpoint on the reply's text stays on its last text."""
    before = [part for part in old if isinstance(part, Text) and "cache_control" in part.extra]
    after = [part for part in new if isinstance(part, Text) and part.text.strip()]
    if before and after:
        after[-1].extra = {"cache_control": before[-1].extra["cache_control"]}


def _card_of(call: Call) -> Card:
    """A card made from what the client sent alone."""
    arguments = call.input
    result = call.result.text if call.result else None
    state: State
    if result is None:
        state = "interrupted"
    elif said := read_outcome(result):
        state, result = said
    elif (call.result and call.result.failed) or reports_failure(call.name, arguments, result):
        state = "error"
    else:
        state = "success"
    return Card(
        id=call.id,
        tool_use_id=None,
        index=0,
        anchor=0,
        state=state,
        name=call.name,
        call=call_text(call.name, arguments),
        input=arguments,
        result=result,
        dialect=UNKNOWN,
    )
