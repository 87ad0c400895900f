"""Finding a secret that a stream spells a few characters at a time, as a model does.

Every protocol sends its pieces as JSON strings under a few well-known names, so this works on the
frames' bytes and knows no protocol. The pieces under one name form a text. A frame is held back
while that text ends in the start of a secret, and until the next frame shows whether it goes on.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

MARK = b"[key]"
# Many words end in a secret's first letters, and holding each of them would make text stutter.
HELD_FROM = 4
# This much, and half of a secret, is taken for the whole when its frames can wait no longer.
_TELLING = 16
_MOST_HELD_LINES = 256
_MOST_PIECES_IN_A_FRAME = 64
_FRAMES_REMEMBERED = 16

_PIECE = re.compile(
    rb'("(?:content|text|delta|thinking|reasoning|reasoning_content|refusal|arguments|args'
    rb'|partial_json|data|output|stdout|stderr|transcript|token)": ?")((?:[^"\\]++|\\.)++)(?=")'
)
# What tells the choices, calls and sessions of one stream apart.
_PLACE = re.compile(rb'"(?:index|toolCallId|sessionId)": ?("[^"]{0,200}"|\d+)')

# A line, in parts that can be changed for as long as it is held.
_Line = list[bytes]


@dataclass(slots=True)
class _Text:
    """The end of a text, as far as it is the start of a secret, and where its pieces stand."""

    end: bytes = b""
    pieces: list[tuple[_Line, int]] = field(default_factory=list)
    frame: int = 0

    def erase(self, count: int) -> None:
        for line, at in reversed(self.pieces):
            kept = max(0, len(line[at]) - count)
            count -= len(line[at]) - kept
            line[at] = line[at][:kept]
        self.pieces.clear()


class Deltas:
    def __init__(self, secrets: list[bytes]) -> None:
        """`secrets` are longest first, and those that a single piece holds are already gone."""
        # The texts that may be in the middle of a secret. Without any, nothing is held.
        self.open: dict[object, _Text] = {}
        self._secrets = secrets
        self._held: list[_Line] = []
        self._frames = 0

    def frame(self, data: bytes) -> list[bytes]:
        """Take a line that holds JSON, and return the lines that can go out."""
        self._frames += 1
        line = _PIECE.split(data, _MOST_PIECES_IN_A_FRAME)
        place = tuple(_PLACE.findall(b"".join(line[::3]))[:_MOST_PIECES_IN_A_FRAME])
        names: Counter[bytes] = Counter()
        goes_on = holds = False
        for at in range(2, len(line), 3):
            names[name := line[at - 1]] += 1
            text = self.open.setdefault((place, name, names[name]), _Text())
            piece_length = len(line[at])
            self._add(text, line, at)
            goes_on |= len(text.end) > piece_length
            holds |= len(text.end) >= HELD_FROM
        released = [] if holds and goes_on else self.release(but=line)
        oldest = self._frames - _FRAMES_REMEMBERED
        self.open = {key: t for key, t in self.open.items() if t.end and t.frame > oldest}
        if holds:
            self._held.append(line)
        return released if holds else [*released, b"".join(line)]

    def other(self, data: bytes) -> list[bytes]:
        """Take a line between frames, such as a blank one, which only has to keep its place."""
        if not self._held:
            return [data]
        self._held.append([data])
        return self.release() if len(self._held) > _MOST_HELD_LINES else []

    def release(self, but: _Line | None = None) -> list[bytes]:
        held, self._held = self._held, []
        for text in self.open.values() if held else ():
            if text.pieces and text.pieces[-1][0] is not but and self._tells_too_much(text.end):
                line, at = text.pieces[-1]
                text.erase(len(text.end))
                line[at] += MARK
        return [b"".join(line) for line in held]

    def _add(self, text: _Text, line: _Line, at: int) -> None:
        before, piece = text.end, line[at]
        joined, text.frame = before + piece, self._frames
        for secret in self._secrets if before else ():
            if (start := joined.find(secret, 0, len(before) + len(secret) - 1)) >= 0:
                text.erase(len(before) - start)
                joined = joined[start + len(secret) :]
                line[at] = MARK + joined
                break
        text.end = unfinished(self._secrets, joined)
        if len(text.end) <= len(piece):
            text.pieces.clear()
        text.pieces.append((line, at))
        del text.pieces[: -len(self._secrets[0])]

    def _tells_too_much(self, end: bytes) -> bool:
        return len(end) >= _TELLING and any(
            secret.startswith(end) and 2 * len(end) >= len(secret) for secret in self._secrets
        )


def unfinished(secrets: list[bytes], said: bytes) -> bytes:
    """The longest end of `said` that is the start of a secret."""
    longest = b""
    for secret in secrets:
        at = said.find(secret[0], max(0, len(said) - len(secret) + 1))
        while at >= 0 and not secret.startswith(said[at:]):
            at = said.find(secret[0], at + 1)
        if 0 <= at < len(said) - len(longest):
            longest = said[at:]
    return longest
