"""From a request's messages to the history that its upstream should get.

It takes steps, because the store is asked in between.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import TypeVar

from msgspec import structs

from toolcards.history import memory
from toolcards.history.anchors import weave
from toolcards.history.locate import Place, Seen, locate
from toolcards.history.matching import Matcher
from toolcards.history.memory import Turn, Wanted
from toolcards.history.recall import Recaller, blocks_of
from toolcards.history.replies import Reply, card_id_of, find_replies, prompt_text
from toolcards.history.steps import Rules, make_steps
from toolcards.model.answers import read_answer
from toolcards.model.cards import Card, Decision
from toolcards.model.limits import Limits
from toolcards.model.messages import SYSTEM_ROLES, Answer, AnyMessage, Change, Message, Opaque, Part
from toolcards.model.request import Request

_Item = TypeVar("_Item", bound=AnyMessage | Reply)
# A reply's lineage has the hundred before it, and prompts without a reply add none.
_HASHED_TURNS = 110
_RECENT_TURNS = 3


@dataclass
class History:
    steps: list[AnyMessage]
    changes: list[Change]
    # What the user said last.
    prompt: str
    # Calls that the client ran and has now reported on, each with the id of its turn.
    finished: list[tuple[str, Card]] = field(default_factory=list)
    # By the backend's id of each call, the answers to all that the last turn asked. If there are
    # any, the request resumes that turn, and the steps end with its calls and no new message.
    decisions: dict[str, Decision] = field(default_factory=dict)
    # What the steps were made of.
    messages: list[AnyMessage] = field(default_factory=list)

    def resuming(self, turn: Turn, rules: Rules, decisions: dict[str, Decision]) -> "History":
        """The history that resumes `turn`, which was started or last resumed with this one."""
        cards = [
            # The backend knows nothing yet of what was decided.
            structs.replace(card, state="pending", approval="asked", result=None)
            if card.tool_use_id in decisions or card.state == "running"
            else card
            for card in turn.cards
        ]
        answer = Answer(weave(turn.text, cards, blocks_of(turn, rules)), handle=turn.handle)
        messages = self.messages
        if self.decisions:
            messages = messages[: max(at for at, m in enumerate(messages) if isinstance(m, Answer))]
        messages = [*messages, answer]
        return History(make_steps(messages, rules, []), [], self.prompt, [], decisions, messages)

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
    def __init__(
        self, request: Request, rules: Rules, tenant: str, *, recent: bool = False
    ) -> None:
        """With `recent`, only the last few turns are looked up, and the history has only those."""
        self._request = request
        self._rules = rules
        self._tenant = tenant
        messages = _last_turns(request.messages, _HASHED_TURNS) if recent else request.messages
        if request.protocol != rules.api:
            messages = list(map(_with_plain_calls, messages))
        self._found = find_replies(messages, tenant)
        self._shown = [one for one in self._found if isinstance(one, Reply) and not one.lost]
        # A reply whose prompt was trimmed away has another fingerprint than it had.
        opening = takewhile(lambda i: isinstance(i, Reply) or i.role != "user", self._found)
        self._trimmed = sum(isinstance(item, Reply) for item in opening)
        whole, self._found = (
            self._found,
            _last_turns(self._found, _RECENT_TURNS) if recent else self._found,
        )
        self.is_partial = self._found is not whole
        self._replies = [item for item in self._found if isinstance(item, Reply)]
        self._matcher = Matcher((), request, ())
        self.prompt = prompt_text(self._found)
        # Where the request's own turn stands, as a later request will say it.
        fingerprints = [reply.fingerprint for reply in self._shown]
        self.lineage = memory.lineage(fingerprints)
        self.place = memory.place(tenant, memory.text_hash(self.prompt), "".join(fingerprints[-1:]))

    def wanted(self) -> Wanted | None:
        """What to look up. None for a first turn."""
        if not self._replies:
            return None
        request, shown = self._request, [reply for reply in self._replies if not reply.lost]
        card_ids = {card_id_of(call) for reply in shown for call in reply.answer.calls}
        if said := read_answer(request.messages[-1]):
            card_ids.add(said.card_id)
        return Wanted(
            self._tenant,
            request.conversation,
            request.follows,
            card_ids - {""},
            Counter(reply.fingerprint for reply in shown),
            {reply.fingerprint: reply.shown for reply in shown},
            {reply.fingerprint: reply.place for reply in shown},
            {reply.place for reply in self._replies if reply.lost},
        )

    def locate(self, stored: Iterable[Turn], path: Sequence[Turn] = ()) -> Place:
        """`stored` is what the store has of `wanted`, and `path` leads to `request.previous`."""
        self._matcher = Matcher(stored, self._request, self._replies)
        opening = list(takewhile(_is_instruction, self._found)) if path else []
        place = locate(self._found[len(opening) :], self._matcher, path)
        place.entries[:0] = (item for item in opening if isinstance(item, Message))
        return place

    def disown(self) -> None:
        """The history lacks what the store has, so no later turn is to go on in its session."""
        self.lineage = memory.UNKNOWN_LINEAGE

    def is_as_stored(self, seen: Seen) -> bool:
        """Whether the user sees that turn, and those before it, just as its backend did."""
        turn = seen.turn
        if not turn or seen.edits or (seen.replies and seen.replies[0].lost):
            return False
        if not seen.replies:
            return True
        trimmed, first = self._trimmed, seen.replies[0]
        at = next(at for at in reversed(range(len(self._shown))) if self._shown[at] is first)
        had_context = self._request.adds_context and turn.prompt.endswith(first.prompt)
        same_prompt = turn.fingerprint == first.fingerprint or at < trimmed or had_context
        earlier = [reply.fingerprint for reply in self._shown[trimmed:at]]
        return same_prompt and memory.descends_from(turn, earlier)

    def finish(self, place: Place, limits: Limits) -> History:
        request, changes = self._request, list(self._request.repairs)
        if not place.last:  # a first turn, with nothing to restore or repair
            return History(request.messages, changes, self.prompt, messages=request.messages)
        recaller = Recaller(self._matcher.by_card, request, self._rules, limits, changes)
        messages = [
            one if isinstance(one, Message) else recaller.recall(one) for one in place.entries
        ]
        declared = {tool.name for tool in request.tools}
        steps = make_steps(messages, self._rules, changes, declared, request.model)
        finished = list(recaller.finished.values())
        return History(steps, changes, self.prompt, finished, messages=messages)


def _last_turns(items: list[_Item], count: int) -> list[_Item]:
    """From that many prompts back, after all instructions. The same list if that is all of it."""
    for at in range(len(items) - 1, 0, -1):
        item = items[at]
        is_turn = isinstance(item, Message) and item.is_prompt and not read_answer(item)
        if is_turn and not (count := count - 1):
            return [*filter(_is_instruction, items[:at]), *items[at:]]
    return items


def _is_instruction(item: AnyMessage | Reply) -> bool:
    return isinstance(item, Message) and item.role in SYSTEM_ROLES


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
