"""Following Markdown far enough to know whether the text is inside code.

This is CommonMark's rule for fences and spans, with containers simplified: a fence may follow any
indentation, quote marks or list marker. Each character is looked at once and nothing is held back.
"""

import re
from dataclasses import dataclass

_MARGIN = re.compile(r"[ \t\r>*+\-0-9.)]*")
_FENCE_MARGIN = re.compile(r"[ \t\r>]*")
_CONTAINERS = re.compile(r"(?:[ \t>]|[-*+][ \t]|[0-9]{1,9}[.)][ \t])*")
_INLINE = re.compile(r"[`\\\n]")
_INFO_END = {"`": re.compile(r"[`\n]"), "~": re.compile(r"\n")}
_RUN = {"`": re.compile(r"`*"), "~": re.compile(r"~*")}
_BLANK = re.compile(r"[ \t\r]*")
_KEPT = 64  # characters of a margin or an info string that are remembered


class _At:
    """Not an Enum, whose members are slow to look up in Python 3.11."""

    MARGIN = "margin"
    RUN = "run"
    LINE = "line"
    ESCAPE = "escape"
    INFO = "info"
    CLOSER = "closer"


@dataclass
class Span:
    """A run of backticks that waits for its partner until the paragraph ends."""

    ticks: int
    open: bool = True
    matched: bool = False


@dataclass
class Fence:
    margin: str
    marker: str
    info: str = ""


class CodeTracker:
    __slots__ = ("_at", "_char", "_count", "_leads", "_margin", "fence", "mid_line", "span")

    def __init__(self) -> None:
        self.fence: Fence | None = None
        self.span: Span | None = None
        # True when text without a backtick, a backslash or a line end would change nothing.
        self.mid_line = False
        self._at = _At.MARGIN
        self._margin = ""
        self._char = ""
        self._count = 0
        self._leads = False

    @property
    def first_column(self) -> bool:
        return self._at == _At.MARGIN and not self._margin

    @property
    def line_blank(self) -> bool:
        return self._at == _At.MARGIN and not self._margin.strip()

    @property
    def in_fence(self) -> bool:
        """Whether a fence is open. One whose closer lacks only its line end counts as closed."""
        if self._at == _At.RUN and self._leads:
            return not self._closes() if self.fence else self._count >= 3
        return self.fence is not None and self._at != _At.CLOSER

    def closer(self) -> str:
        """The text that would close the open fence here."""
        if not self.fence or not self.in_fence:
            return ""
        margin = re.sub(r"[^>\t]", " ", self.fence.margin)
        return ("" if self.first_column else "\n") + margin + self.fence.marker + "\n"

    def opener(self) -> str:
        """The line that would open the same fence again."""
        if not self.fence or not self.in_fence:
            return ""
        quotes = "> " * self.fence.margin.count(">")
        return (
            f"{quotes}{self.fence.marker}{self.fence.info}\n{'' if self.first_column else quotes}"
        )

    def settle(self) -> None:
        """Take note that the next character is no backtick, tilde or margin."""
        if self._at == _At.RUN:
            self._end_run()
        elif self._at == _At.MARGIN and self._quote_ended():
            self.fence = None

    def end_paragraph(self) -> None:
        if self.span:
            self.span.open = False
            self.span = None

    def feed(self, text: str) -> None:
        pos = 0
        while pos < len(text):
            at = self._at
            if at == _At.LINE:
                pos = self._read_line(text, pos)
            elif at == _At.MARGIN:
                pos = self._read_margin(text, pos)
            elif at == _At.RUN:
                end = _skip(_RUN[self._char], text, pos)
                self._count += end - pos
                pos = end
                if pos < len(text):
                    self._end_run()
            elif at == _At.ESCAPE:
                pos += text[pos] != "\n"
                self._at = _At.LINE
            elif at == _At.INFO:
                pos = self._read_info(text, pos)
            else:
                pos = _skip(_BLANK, text, pos)
                if pos < len(text):
                    if text[pos] == "\n":
                        self.fence = None
                    self._at = _At.LINE
        self.mid_line = self._at == _At.LINE

    def _read_margin(self, text: str, pos: int) -> int:
        end = _skip(_FENCE_MARGIN if self.fence else _MARGIN, text, pos)
        self._margin = (self._margin + text[pos : min(end, pos + _KEPT)])[:_KEPT]
        if end == len(text):
            return end
        if self._quote_ended():
            self.fence = None
            return end
        char = text[end]
        if char in "`~" and _CONTAINERS.fullmatch(self._margin):
            self._start_run(char, leads=True)
            return end
        if char == "\n" and not self._margin.strip(" \t\r>"):
            self.end_paragraph()
        self._at = _At.LINE
        return end

    def _quote_ended(self) -> bool:
        return self.fence is not None and ">" in self.fence.margin and ">" not in self._margin

    def _read_line(self, text: str, pos: int) -> int:
        if self.fence:
            found = text.find("\n", pos)
        else:
            match = _INLINE.search(text, pos)
            found = match.start() if match else -1
        if found < 0:
            return len(text)
        if text[found] == "`":
            self._start_run("`", leads=False)
            return found
        if text[found] == "\n":
            self._at, self._margin = _At.MARGIN, ""
        elif not self.span:
            self._at = _At.ESCAPE
        return found + 1

    def _read_info(self, text: str, pos: int) -> int:
        assert self.fence
        match = _INFO_END[self._char].search(text, pos)
        end = match.start() if match else len(text)
        self.fence.info = (self.fence.info + text[pos : min(end, pos + _KEPT)])[:_KEPT]
        if match:
            self._at = _At.LINE
            if match[0] == "`":  # a backtick on the opening line makes it a span after all
                self.fence, self.span = None, Span(self._count)
        return end

    def _start_run(self, char: str, *, leads: bool) -> None:
        self._at, self._char, self._count, self._leads = _At.RUN, char, 0, leads

    def _closes(self) -> bool:
        assert self.fence
        return (
            self._char == self.fence.marker[0]
            and self._count >= len(self.fence.marker)
            and self._margin.count(">") == self.fence.margin.count(">")
            and len(self._margin) <= len(self.fence.margin) + 3
        )

    def _end_run(self) -> None:
        self._at = _At.LINE
        if self.fence:
            if self._closes():
                self._at = _At.CLOSER
        elif self._leads and self._count >= 3:
            self.end_paragraph()
            self.fence = Fence(self._margin, self._char * self._count)
            self._at = _At.INFO
        elif self._char == "`":
            if not self.span:
                self.span = Span(self._count)
            elif self.span.ticks == self._count:
                self.span.matched = True
                self.end_paragraph()


def _skip(pattern: re.Pattern[str], text: str, pos: int) -> int:
    match = pattern.match(text, pos)
    return match.end() if match else pos
