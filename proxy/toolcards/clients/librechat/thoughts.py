"""Taking `<think>` blocks out of a reply's text, so that they can go as reasoning.

LibreChat folds such a block by itself only before the first card, and only if its tags fall well
in the chunks. Reasoning folds anywhere.
"""

import re
from typing import NamedTuple

from toolcards.markup.code import CodeTracker

_START, _END = "<think>", "</think>"
_INSIDE_TAG = re.compile(r"(?<=<)(?=/?think>)")


class Piece(NamedTuple):
    text: str
    is_thought: bool


def harmless(text: str) -> list[str]:
    """Text in deltas that hold no whole tag, which LibreChat would act on even inside code."""
    return _INSIDE_TAG.split(text)


class Thoughts:
    def __init__(self) -> None:
        # What may be the beginning of a tag.
        self.held = ""
        self._thinking = False
        self._count = 0
        self._code = CodeTracker()
        # Text that `_code` has yet to read. It is needed only at a tag.
        self._unread: list[str] = []

    def feed(self, delta: str) -> list[Piece] | None:
        """None if the delta is all text, and can go as it is."""
        if not (self._thinking or self.held or "<" in delta):
            self._unread.append(delta)
            return None
        text, pieces, done = self.held + delta, [], 0
        while (at := text.find(tag := _END if self._thinking else _START, done)) >= 0:
            pieces += self._piece(text[done:at])
            done = at + len(tag)
            if self._thinking:
                self._thinking = False
            elif self._in_code():
                pieces += self._piece(tag)
            else:
                # LibreChat may run a reply's thoughts together in one box.
                pieces += [Piece("\n\n", True)] if self._count else []
                self._thinking, self._count = True, self._count + 1
        last = text.rfind("<", done)
        self.held = text[last:] if last >= 0 and tag.startswith(text[last:]) else ""
        return pieces + self._piece(text[done : len(text) - len(self.held)])

    def release(self) -> list[Piece]:
        """The text stops here, for a card or for good."""
        held, self.held = self.held, ""
        pieces = self._piece(held)
        if not (self._in_code() and self._code.in_fence):
            self._code = CodeTracker()
        return pieces

    def _piece(self, text: str) -> list[Piece]:
        if not self._thinking:
            self._unread.append(text)
        return [Piece(text, self._thinking)] if text else []

    def _in_code(self) -> bool:
        self._code.feed("".join(self._unread))
        self._unread.clear()
        self._code.settle()
        return self._code.in_fence or self._code.span is not None
