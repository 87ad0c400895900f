"""The replies among a request's messages, each with the hashes by which the store finds it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from toolcards.history import memory
from toolcards.model.cards import ID_PREFIX
from toolcards.model.messages import Answer, AnyMessage, Call, Message

_MADE_ID = re.compile(r"call_([0-9a-f]{24})")


@dataclass
class Reply:
    """The assistant messages that one reply came back as, joined.

    A prompt that another follows has a reply that is `lost`, since its turn may have run tools.
    """

    answer: Answer
    prompt: str
    shown: str
    fingerprint: str
    place: str
    # How many replies before it in the request have the same fingerprint.
    repeat: int = 0

    @property
    def lost(self) -> bool:
        return not self.fingerprint


def prompt_text(messages: Sequence[AnyMessage | Reply]) -> str:
    """What the user said last."""
    prompts = (m.said for m in reversed(messages) if isinstance(m, Message) and m.is_prompt)
    return next(prompts, "")


def card_id_of(call: Call) -> str:
    """The card that a call's id may name, or an empty one.

    A call for the client that came without a usable id was given one made from its card's.
    """
    if call.runner == "backend":
        return call.id
    made = _MADE_ID.fullmatch(call.id)
    return ID_PREFIX + made[1] if made else ""


def find_replies(messages: list[AnyMessage], tenant: str) -> list[Message | Reply]:
    found: list[Message | Reply] = []
    seen: Counter[str] = Counter()
    prompt = previous = ""
    unanswered = False
    for message in _joined(messages):
        if isinstance(message, Message):
            if message.is_prompt:
                if unanswered:
                    place = memory.place(tenant, memory.text_hash(prompt), previous)
                    found.append(Reply(Answer([]), prompt, "", "", place))
                prompt, unanswered = message.said, True
            found.append(message)
            continue
        asked, shown = memory.text_hash(prompt), memory.text_hash(message.text)
        calls = ((c.id, c.name, c.input) for c in message.calls if c.runner == "client")
        fingerprint = memory.fingerprint(tenant, asked, shown, calls)
        place = memory.place(tenant, asked, previous)
        found.append(Reply(message, prompt, shown, fingerprint, place, seen[fingerprint]))
        seen[fingerprint] += 1
        previous, unanswered = fingerprint, False
    return found


def _joined(messages: list[AnyMessage]) -> Iterator[AnyMessage]:
    """Clients cut a reply into several messages at its cards. A call that they run ends it."""
    run: list[Answer] = []
    for message in messages:
        if isinstance(message, Answer):
            run.append(message)
            if all(call.runner == "backend" for call in message.calls):
                continue
        yield from _join(run)
        run = []
        if isinstance(message, Message):
            yield message
    yield from _join(run)


def _join(run: list[Answer]) -> list[Answer]:
    has_cards = any(call.runner == "backend" for answer in run for call in answer.calls)
    return [joined(run)] if has_cards else run


def joined(answers: Sequence[Answer]) -> Answer:
    if len(answers) == 1:
        return answers[0]
    extra = {key: value for answer in answers for key, value in answer.extra.items()}
    parts = [part for answer in answers for part in answer.parts]
    return Answer(parts, extra, "".join(answer.reasoning for answer in answers))
