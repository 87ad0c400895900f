"""From a request's turns to the history that its upstream should get.

It takes two steps, because the store is asked in between.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile

from msgspec import structs

from toolcards.history.anchors import weave
from toolcards.history.approvals import Asked, Entry, fold, joined, with_outcomes
from toolcards.history.memory import Remembered, descends_from, lineage
from toolcards.history.recall import (
    Recalled,
    Recaller,
    Reply,
    card_id_of,
    find_replies,
    prompt_text,
)
from toolcards.history.steps import Rules, make_steps
from toolcards.model.cards import Card, Decision
from toolcards.model.limits import Limits
from toolcards.model.messages import Answer, AnyMessage, Change, Message, Opaque, Part
from toolcards.model.request import Request


@dataclass
class History:
    steps: list[AnyMessage]
    changes: list[Change]
    # What the user said last.
    prompt: str
    conversation: str
    # Calls that the client ran and has now reported on, each with the id of its reply.
    finished: list[tuple[str, Card]] = field(default_factory=list)
    # The request's replies in short, and the last of them if the user sees it as it is stored.
    lineage: str = ""
    last: Remembered | None = None
    # By the backend's id of each call, the answers to all that the last reply asked. If there are
    # any, the request resumes that turn, and the steps end with its calls and no new message.
    decisions: dict[str, Decision] = field(default_factory=dict)
    # What the last reply asked, with the answers so far.
    asked: Asked | None = None
    # What the steps were made of, unless they are the request's own turns.
    turns: list[AnyMessage] = field(default_factory=list)

    def with_reply(
        self, reply: Remembered, rules: Rules, decisions: dict[str, Decision]
    ) -> "History":
        """The history that resumes the turn in which `reply` was given to this one."""
        cards = [
            # The backend knows nothing yet of what was decided.
            structs.replace(card, state="pending", approval="asked", result=None)
            if card.tool_use_id in decisions or card.state == "running"
            else card
            for card in reply.cards
            if card.runner == "backend"
        ]
        blocks = [(kept, rules.load_block(kept.block)) for kept in reply.blocks]
        turns = self.turns or self.steps
        answer = Answer(weave(reply.text, cards, blocks), handle=reply.handle)
        if self.decisions and isinstance(paused := turns[-1], Answer):
            turns, answer = turns[:-1], joined(paused, answer)
        turns = [*turns, answer]
        steps = make_steps(turns, rules, [])
        return replace(self, steps=steps, changes=[], last=reply, decisions=decisions, turns=turns)

    def new_steps(self) -> list[AnyMessage]:
        """What a session that holds the last reply lacks.

        If that reply ended in calls for the client, its step comes first, for their results.
        """
        answers = [(at, step) for at, step in enumerate(self.steps) if isinstance(step, Answer)]
        if not answers:
            return self.steps
        at, last = answers[-1]
        return self.steps[at + all(call.runner == "backend" for call in last.calls) :]


class Rebuild:
    def __init__(self, request: Request, rules: Rules, tenant: str) -> None:
        self._request = request
        self._rules = rules
        same_protocol = request.protocol == rules.api
        turns = (
            request.messages if same_protocol else list(map(_with_plain_calls, request.messages))
        )
        self._found = find_replies(turns, tenant)
        replies = [item for item in self._found if isinstance(item, Reply)]
        self._in_order = [reply.fingerprint for reply in replies]
        # A reply whose prompt was trimmed away has another fingerprint than it had.
        opening = takewhile(lambda i: isinstance(i, Reply) or i.role != "user", self._found)
        self._trimmed = sum(isinstance(item, Reply) for item in opening)
        self.fingerprints = Counter(self._in_order)
        # By fingerprint, the hash of each reply's text alone.
        self.texts = {reply.fingerprint: reply.shown for reply in replies}
        calls = (call for reply in replies for call in reply.answer.calls)
        self.card_ids = set(filter(None, map(card_id_of, calls)))

    def finish(self, stored: Iterable[Remembered], limits: Limits) -> History:
        """`stored` holds the tenant's replies that have one of `card_ids` or `fingerprints`."""
        request, changes = self._request, list(self._request.repairs)
        prompt = prompt_text(self._found)
        if not self.fingerprints:  # a first turn, with nothing to restore or repair
            return History(request.messages, changes, prompt, request.conversation)
        recalled = Recaller(stored, request, self._rules, limits, changes).recall(self._found)
        entries, asked = fold(list(self._entries(recalled)))
        last = next((entry for entry in reversed(entries) if isinstance(entry.turn, Answer)), None)
        outcomes = {k: card for r in recalled.stored if r for k, card in r.outcomes.items()}
        turns = [with_outcomes(entry.turn, outcomes) for entry in entries]
        declared = {tool.name for tool in request.tools}
        history = History(
            make_steps(turns, self._rules, changes, declared, request.model),
            changes,
            prompt,
            request.conversation or recalled.conversation,
            list(recalled.finished.values()),
            lineage(self._in_order),
            last.stored if last and last.unedited else None,
            turns=turns,
            asked=asked,
        )
        if asked and not (asked.passed or asked.undecided):
            history.decisions = asked.by_backend_id()
        return history

    def _entries(self, recalled: Recalled) -> Iterator[Entry]:
        count = 0
        for item, turn, stored in zip(self._found, recalled.turns, recalled.stored, strict=True):
            if isinstance(item, Message):
                yield Entry(turn, None)
                continue
            count += 1
            # Only the last reply and one that asked are ever continued from.
            unedited = bool(
                stored
                and (stored.asked or count == len(self._in_order))
                and stored.shown == item.shown
                and (stored.fingerprint == item.fingerprint or count <= self._trimmed)
                and descends_from(stored, self._in_order[self._trimmed : count - 1])
            )
            yield Entry(turn, stored, unedited)


def _with_plain_calls(turn: AnyMessage) -> AnyMessage:
    """The blocks of a call that a provider ran mean nothing to another protocol."""
    if not isinstance(turn, Answer):
        return turn
    parts: list[Part] = []
    for part in turn.parts:
        if not (isinstance(part, Opaque) and part.call):
            parts.append(part)
        elif not part.is_result:
            parts.append(part.call)
    return replace(turn, parts=parts)
