"""Cutting one of LibreChat's messages into the replies that it was made of.

When the backend calls one of the user's own tools, its reply ends, and another follows the result.
LibreChat keeps them as one message, and returns that as all the calls, their results, and then all
the text. The stored replies tell which calls and how much of the text belong to each.
"""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from toolcards.history.edits import without_thoughts
from toolcards.history.memory import Turn, text_hash
from toolcards.jsontext import Json, objects, string
from toolcards.model.cards import is_card_id

_LINE = re.compile(r"\S.*")
# How many characters may be hashed in the search for the end of one reply.
_SEARCH_CHARS = 2_000_000


class Merged(NamedTuple):
    """The messages from `start` up to `end`, which are one message in LibreChat."""

    start: int
    end: int
    calls: list[Json]
    results: list[Json]
    text: str

    @property
    def call_ids(self) -> list[str]:
        return [string(call, "id") for call in self.calls]


def find_merged(messages: list[Json]) -> list[Merged]:
    """Those of earlier turns in which the user's own tools were called."""
    found = []
    for start, message in enumerate(messages):
        calls = objects(message.get("tool_calls"))
        if message.get("content") or all(is_card_id(string(call, "id")) for call in calls):
            continue
        end = start + 1 + len(calls)
        results, text = messages[start + 1 : end], ""
        if end < len(messages) and (said := _plain_text(messages[end])) is not None:
            end, text = end + 1, said
        merged = Merged(start, end, calls, results, text)
        answered = [string(result, "tool_call_id") for result in results]
        if answered == merged.call_ids and end < len(messages) and messages[end]["role"] == "user":
            found.append(merged)
    return found


def in_order(messages: list[Json], found: list[Merged], stored: Sequence[Turn]) -> list[Json]:
    """`stored` holds the replies that ended in one of these calls, newest first."""
    ordered, done = [], 0
    for merged in found:
        ordered += messages[done : merged.start]
        ordered += _split(merged, stored) or messages[merged.start : merged.end]
        done = merged.end
    return ordered + messages[done:]


def _split(merged: Merged, stored: Sequence[Turn]) -> list[Json]:
    """Empty if the store knows nothing of it."""
    messages: list[Json] = []
    ids, text, done = merged.call_ids, merged.text, 0
    while fitting := [(reply, n) for reply in stored if (n := _calls_made(reply, ids[done:]))]:
        exact = ((n, end) for reply, n in fitting if (end := _exact_end(reply, text)) is not None)
        count, end = next(exact, None) or (fitting[0][1], _edited_end(fitting[0][0], text))
        messages += _step(merged, slice(done, done + count), text[:end])
        text, done = text[end:].lstrip("\n"), done + count
    if done and ids[done:]:
        return [*messages, *_step(merged, slice(done, None), ""), *_said(text)]
    return [*messages, *_said(text)] if done else []


def _step(merged: Merged, calls: slice, text: str) -> list[Json]:
    made = {"role": "assistant", "content": text, "tool_calls": merged.calls[calls]}
    return [made, *merged.results[calls]]


def _said(text: str) -> list[Json]:
    return [{"role": "assistant", "content": text}] if text.strip() else []


def _plain_text(message: Json) -> str | None:
    """The text of an assistant message that holds nothing else, with a line end between parts."""
    content = message.get("content")
    if message["role"] != "assistant" or message.get("tool_calls"):
        return None
    if isinstance(content, str):
        return content
    texts = [string(part, "text") for part in objects(content) if part.get("type") == "text"]
    return "\n".join(texts) if len(texts) == len(objects(content)) else None


def _calls_made(reply: Turn, ids: list[str]) -> int:
    """How many of these calls, from the first on, are the reply's. 0 unless all its own are."""
    own = {card.tool_use_id for card in reply.cards if card.runner == "client"}
    left = own | {card.id for card in reply.cards}
    count = 0
    while count < len(ids) and ids[count] in left:
        left.remove(ids[count])
        count += 1
    return 0 if own & left else count


def _exact_end(reply: Turn, text: str) -> int | None:
    """The line end up to which `text` is what the reply showed. The likeliest are tried first."""
    lines = text.split("\n")
    ends = [0, *(end - 1 for end in accumulate(len(line) + 1 for line in lines))]
    letters = [0, *accumulate(map(_letters, lines))]
    expected, budget = _letters(without_thoughts(reply.text)), _SEARCH_CHARS
    for count, end in sorted(zip(letters, ends, strict=True), key=lambda p: abs(p[0] - expected)):
        if text_hash(text[:end]) == reply.shown:
            return end if count else 0
        if (budget := budget - end) < 0:
            break
    return None


def _edited_end(reply: Turn, text: str) -> int:
    """After the line that begins like the reply's last, or else after as many lines as it had."""
    said = without_thoughts(reply.text)
    cuts = [0, *(card.anchor for card in reply.cards), len(said)]
    pieces = "\n".join(said[start:end] for start, end in pairwise(cuts))
    own, lines = _LINE.findall(pieces), list(_LINE.finditer(text))
    if not (own and lines):
        return 0
    alike = [at for at, line in enumerate(lines) if line[0].startswith(own[-1].rstrip())]
    last = min(alike or range(len(lines)), key=lambda at: abs(at + 1 - len(own)))
    return lines[last].end()


def _letters(text: str) -> int:
    return sum(map(len, text.split()))
