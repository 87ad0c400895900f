"""Finding the replies in a conversation, and putting back what their client lost."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from typing import Literal, TypeGuard

from msgspec import structs

from toolcards import markup
from toolcards.display import reports_failure
from toolcards.history import memory
from toolcards.history.anchors import move_anchors, weave
from toolcards.history.memory import Remembered
from toolcards.history.steps import Rules
from toolcards.markup import markdown, mindroom
from toolcards.markup.dialect import Grammar
from toolcards.markup.scanner import Scanner
from toolcards.model.cards import ID_PREFIX, Card, State, call_text, read_outcome
from toolcards.model.events import CallUpdate
from toolcards.model.ledger import Ledger
from toolcards.model.limits import Limits
from toolcards.model.messages import Answer, AnyMessage, Call, Change, Message, Opaque, Part, Text
from toolcards.model.request import Request

# The dialect of a call that was rebuilt from what a client sent back.
UNKNOWN = "unknown"
_MADE_ID = re.compile(r"call_([0-9a-f]{24})")


@dataclass
class Reply:
    """The assistant messages that one reply came back as, joined."""

    answer: Answer
    shown: str
    fingerprint: str
    # How many replies before it in the request have the same fingerprint.
    repeat: int


@dataclass
class Recalled:
    turns: list[AnyMessage] = field(default_factory=list)
    # The conversation of the latest reply that was recognised.
    conversation: str = ""
    # Calls that the client ran, which the store has not yet seen a result for, each with the id
    # of its reply. Where one stored call stands for several, the last of them counts.
    finished: dict[str, tuple[str, Card]] = field(default_factory=dict)
    # For each of the turns, the stored reply that it was recognised as, if any.
    stored: list[Remembered | None] = field(default_factory=list)


def prompt_text(turns: Sequence[AnyMessage | Reply]) -> str:
    """What the user said last."""
    return next((turn.text for turn in reversed(turns) if _is_prompt(turn)), "")


def card_id_of(call: Call) -> str:
    """The card that a call's id may name, or an empty one.

    A call for the client that came without a usable id was given one made from its card's.
    """
    if call.runner == "backend":
        return call.id
    made = _MADE_ID.fullmatch(call.id)
    return ID_PREFIX + made[1] if made else ""


def _is_prompt(turn: AnyMessage | Reply) -> TypeGuard[Message]:
    return isinstance(turn, Message) and turn.role == "user" and not turn.synthetic


def find_replies(turns: list[AnyMessage], tenant: str) -> list[Message | Reply]:
    found: list[Message | Reply] = []
    seen: Counter[str] = Counter()
    prompt = ""
    for turn in _joined(turns):
        if isinstance(turn, Message):
            found.append(turn)
            if _is_prompt(turn):
                prompt = turn.text
            continue
        shown = memory.text_hash(turn.text)
        calls = ((c.id, c.name, c.input) for c in turn.calls if c.runner == "client")
        fingerprint = memory.fingerprint(tenant, memory.text_hash(prompt), shown, calls)
        found.append(Reply(turn, shown, fingerprint, seen[fingerprint]))
        seen[fingerprint] += 1
    return found


def _joined(turns: list[AnyMessage]) -> Iterator[AnyMessage]:
    """Clients cut a reply into several messages at its cards. A call that they run ends it."""
    run: list[Answer] = []
    for turn in turns:
        if isinstance(turn, Answer):
            run.append(turn)
            if all(call.runner == "backend" for call in turn.calls):
                continue
        yield from _join(run)
        run = []
        if isinstance(turn, Message):
            yield turn
    yield from _join(run)


def _join(run: list[Answer]) -> list[Answer]:
    if not any(call.runner == "backend" for answer in run for call in answer.calls):
        return run
    extra = {key: value for answer in run for key, value in answer.extra.items()}
    parts = [part for answer in run for part in answer.parts]
    return [Answer(parts, extra, "".join(answer.reasoning for answer in run))]


class Recaller:
    """Matches a request's replies with the stored ones that the look-up returned."""

    def __init__(
        self,
        stored: Iterable[Remembered],
        request: Request,
        rules: Rules,
        limits: Limits,
        log: list[Change],
    ) -> None:
        self._rules = rules
        self._protocol = request.protocol
        self._grammar = _grammar(rules.dialects)
        self._keeps_blocks = request.keeps_blocks
        self._limits = limits
        self._log = log
        self._by_card: dict[str, tuple[Remembered, Card]] = {}
        self._by_fingerprint: defaultdict[str, list[Remembered]] = defaultdict(list)
        # The replies of the request's own conversation that said something and made no call for it.
        self._by_text: defaultdict[str, list[Remembered]] = defaultdict(list)
        for reply in stored:
            by_backend = all(card.runner == "backend" for card in reply.cards)
            if reply.conversation == request.conversation and reply.text.strip() and by_backend:
                self._by_text[reply.shown].append(reply)
            self._by_fingerprint[reply.fingerprint].append(reply)
            self._by_card.update((card.id, (reply, card)) for card in reply.cards)
        # Replies of other conversations count only for want of its own, as in a forked chat.
        for alike in self._by_fingerprint.values():
            alike[:] = [one for one in alike if one.conversation == request.conversation] or alike

    def recall(self, found: list[Message | Reply]) -> Recalled:
        recalled = Recalled()
        times = Counter(item.fingerprint for item in found if isinstance(item, Reply))
        for item in found:
            if isinstance(item, Message):
                recalled.turns.append(item)
                recalled.stored.append(None)
                continue
            answer, stored = item.answer, self._match(item, times[item.fingerprint])
            if stored:
                recalled.conversation = stored.conversation
                done = self._complete_client_calls(answer, stored)
                recalled.finished.update((card.id, (stored.id, card)) for card in done)
            if stored and not (self._keeps_blocks and _came_whole(answer, stored, self._protocol)):
                parts = self._restored(item, stored)
            else:
                parts = self._as_sent(answer, scan=not stored)
            recalled.turns.append(self._with_origin(replace(answer, parts=parts), stored))
            recalled.stored.append(stored)
        return recalled

    def _with_origin(self, answer: Answer, stored: Remembered | None) -> Answer:
        if not (stored and stored.upstream):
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

    def _match(self, reply: Reply, times: int) -> Remembered | None:
        """`times` is how often the request has this fingerprint."""
        ids = filter(self._by_card.__contains__, map(card_id_of, reply.answer.calls))
        owners = {self._by_card[card_id][0].id: self._by_card[card_id][0] for card_id in ids}
        if owners:
            return next(iter(owners.values())) if len(owners) == 1 else None
        if any(call.runner == "backend" for call in reply.answer.calls):
            return None  # its cards are somebody else's, or were pruned
        # A client may have put something before the prompt for that turn alone.
        alike = self._by_fingerprint.get(reply.fingerprint) or self._by_text.get(reply.shown, [])
        if len(alike) == times > 1 and all(one.alike in (1, times) for one in alike):
            return alike[reply.repeat]  # each time that it was said is there, so the order tells
        ambiguous = len({one.digest for one in alike}) != 1 or any(one.varied for one in alike)
        return None if ambiguous else alike[-1]

    def _complete_client_calls(self, answer: Answer, stored: Remembered) -> list[Card]:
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
            if card.extra.keys() - call.extra.keys():
                self._log.append(Change("restored", f"Put back the lost fields of {call.id}."))
            if call.result and card.state == "pending":
                ended = _card_of(call)
                finished.append(structs.replace(card, state=ended.state, result=ended.result))
        return finished

    def _restored(self, reply: Reply, stored: Remembered) -> list[Part]:
        answer = reply.answer
        cards = [card for card in stored.cards if card.runner == "backend"]
        blocks = [
            (kept, replace(self._rules.load_block(kept.block), context=stored.context))
            for kept in stored.blocks
            if kept.api == self._rules.api and not self._rules.blocks_are_fields
        ]
        # A view may have shown other text than the backend wrote, as it does for a thought.
        reworded = reply.shown == stored.shown != memory.text_hash(stored.text)
        if not (cards or blocks or reworded):
            return answer.parts
        if reply.shown == stored.shown:
            parts = weave(stored.text, cards, blocks)
            note = f"Restored {len(cards)} calls and {len(blocks)} blocks from the store."
        else:
            parts = weave(answer.text, move_anchors(cards, stored.text, answer.text))
            note = f"Restored {len(cards)} calls from the store into text that was changed."
        self._log.append(Change("restored", note))
        _keep_last_extra(answer.parts, parts)
        sent = [] if blocks else [p for p in answer.parts if isinstance(p, Opaque)]
        return [*sent, *parts, *(call for call in answer.calls if call.runner == "client")]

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


def _came_whole(answer: Answer, stored: Remembered, protocol: str) -> bool:
    """Whether the client kept the reply's blocks, and not only some kinds."""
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
