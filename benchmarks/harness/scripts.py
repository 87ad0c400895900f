"""What the backend says in one reply, and the check that its client got exactly that.

Every text chunk names its stream and its place, so a lost, repeated or strayed one cannot pass.
"""

import html
from collections.abc import Sequence
from itertools import count, zip_longest
from typing import Any, NamedTuple

from msgspec import DecodeError, json

from benchmarks.harness.report import FaultError

# A model that LiteLLM has a price for, which spares it an error on every request.
MODEL = "gpt-4o-mini"
_numbers = count(1)

# One piece of a response's body, and when it was read.
Read = tuple[int, bytes]


class Arrival(NamedTuple):
    at: int
    # Whether the read that brought this chunk had already brought another.
    merged: bool


class Script:
    """A reply of `chunks` deltas. Two of them, at `call`, start and end a tool call."""

    path = "/v1/chat/completions"
    # The messages before the prompt.
    history: Sequence[object] = ()

    def __init__(self, chunks: int, call: tuple[int, int] | None = None) -> None:
        self._begin(chunks)
        if call:
            self._add_call(1, *call, f"The notes of stream {self.number}.")
        self._frame()

    def _begin(self, chunks: int) -> None:
        self.number = next(_numbers)
        self.prompt = f"Please go on with stream #{self.number}#."
        self.deltas = [_words(self.number, place) for place in range(chunks)]
        self._cards: dict[int, tuple[object, ...]] = {}

    def _add_call(self, number: int, start: int, end: int, result: str) -> None:
        path = f"notes/{self.number}.md"
        text = f"read_file(path={path})"
        self.deltas[start] = f'<tool id="{number}" state="start">{text}</tool>'
        self.deltas[end] = f'<tool id="{number}" state="done">{text}\n{html.escape(result)}</tool>'
        self._cards[start] = "running", "read_file", {"path": path}, None
        self._cards[end] = "success", "read_file", {"path": path}, result

    def _frame(self) -> None:
        chunks = len(self.deltas)
        usage = {"prompt_tokens": 12, "completion_tokens": chunks, "total_tokens": 12 + chunks}
        self.opening = frame(self.number, {"role": "assistant", "content": ""})
        self.frames = [frame(self.number, {"content": delta}) for delta in self.deltas]
        self.closing = frame(self.number, {}, "stop", usage=usage) + b"data: [DONE]\n\n"

    def request(self) -> bytes:
        messages = [*self.history, {"role": "user", "content": self.prompt}]
        return json.encode({"model": MODEL, "stream": True, "messages": messages})

    @property
    def text(self) -> str:
        """The reply without its calls."""
        return "".join(delta for at, delta in enumerate(self.deltas) if at not in self._cards)

    def check(self, reads: list[Read], *, cards: bool) -> list[Arrival]:
        """When each delta arrived. With `cards`, the tags must have become card events."""
        expected: list[object] = [
            self._cards.get(place, delta) if cards else delta
            for place, delta in enumerate(self.deltas)
        ]
        got: list[object] = []
        arrivals: list[Arrival] = []
        rest = b""
        for at, data in reads:
            *frames, rest = (rest + data).split(b"\n\n")
            for whole in frames:
                for event in _events(whole):
                    got.append(event)
                    arrivals.append(Arrival(at, bool(arrivals) and arrivals[-1].at == at))
        if rest:
            got.append(rest)
        for place, (want, have) in enumerate(zip_longest([*expected, "stop", "[DONE]"], got)):
            if want != have:
                wrong = f"{have!r:.500}, not {want!r:.500}"
                raise FaultError(f"Stream {self.number}, chunk {place}: {wrong}.")
        return arrivals[: len(expected)]


class AgentScript(Script):
    """A reply with a call for each result, and about `chars` characters of text before each."""

    def __init__(
        self, results: Sequence[str], history: Sequence[object] = (), chars: int = 60
    ) -> None:
        self._begin(3 * len(results) + 1)
        self.history = history
        for index, result in enumerate(results):
            self.deltas[3 * index] += " and so on" * (chars // 10)
            self._add_call(index + 1, 3 * index + 1, 3 * index + 2, result)
        self._frame()


def escaped_json(size: int) -> str:
    """A result of about `size` bytes, as an API gives it: JSON with JSON in a string."""
    item = {"name": "report.md", "lines": ["first\tline", 'the "second" line'], "size": 4096}

    def page(items: int) -> str:
        return json.encode({"status": 200, "body": json.encode([item] * items).decode()}).decode()

    return page(max(1, size // (len(page(2)) - len(page(1)))))


def frame(number: int, delta: dict[str, str], finish: str | None = None, **top: object) -> bytes:
    chunk = {
        "id": f"chatcmpl-{number:024}",
        "object": "chat.completion.chunk",
        "created": 1_700_000_000,
        "model": MODEL,
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
    }
    return b"data: %b\n\n" % json.encode({**chunk, **top})


def _words(number: int, place: int) -> str:
    """Prose has paragraphs and code spans, and a scanner has to look at those."""
    word = f"s{number}c{place}"
    if place % 40 == 19:
        return f" `{word}`,"
    return f" {word}.\n\n" if place % 40 == 39 else f" {word}"


def _events(whole: bytes) -> list[object]:
    if whole.startswith(b":"):
        return []
    if whole == b"data: [DONE]":
        return ["[DONE]"]
    try:
        chunk: dict[str, Any] = json.decode(whole.removeprefix(b"data:"))
        events = [
            said
            for choice in chunk["choices"]
            for said in (choice["delta"].get("content"), choice.get("finish_reason"))
            if said
        ]
    except (DecodeError, KeyError, TypeError):
        return [whole]
    if card := chunk.get("tool_card"):
        events.append((card["state"], card["name"], card["input"], card["result"]))
    return events
