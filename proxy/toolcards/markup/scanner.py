"""The incremental scanner: text goes in as it arrives, and comes out as text and updates.

Text passes straight through until an opener appears outside a code fence. From there each form
that could begin so gets a turn, reading as far as it needs while the text is held. If none of them
accepts, the first character is text and the search resumes after it.

Going back could cost quadratic time, so every parser must give up when it meets another opener of
its own kind. Then only a fixed number of failed attempts can overlap any character.

A call found after a lone backtick may be an example in a code span. It waits, with all that
follows it, until the span closes (it was text) or the paragraph ends (it was a call).
"""

from collections.abc import Iterator

from msgspec.structs import replace

from toolcards.markup.code import CodeTracker, Span
from toolcards.markup.cursor import BREAK, END, Cursor, MalformedError, NotMarkupError, Reading
from toolcards.markup.dialect import THOUGHT_ENDS, THOUGHT_STARTS, Form, Grammar
from toolcards.model.events import CallUpdate

Piece = str | CallUpdate


class Scanner:
    __slots__ = (
        "_attempt",
        "_broken",
        "_code",
        "_cursor",
        "_forms",
        "_grammar",
        "_held",
        "_held_size",
        "_limit",
        "_out",
        "_pending",
        "_span",
        "_span_budget",
        "_start",
        "_thinking",
        "_trailer",
        "malformed",
        "notable",
        "plain",
    )

    def __init__(self, grammar: Grammar, limit: int) -> None:
        # While `plain` is true, text without a `notable` character need not be fed at all.
        self.plain = False
        self.notable = grammar.notable
        # The dialect of each piece of markup that broke its rules and stayed text.
        self.malformed: list[str] = []
        self._grammar = grammar
        self._limit = limit
        self._code = CodeTracker()
        self._cursor = Cursor()
        self._out: list[Piece] = []
        self._trailer = ""
        self._thinking = False
        # The candidate: where it starts in the cursor, its earlier deltas, and who is reading it.
        self._start = 0
        self._held: list[str] = []
        self._held_size = 0
        self._forms: Iterator[tuple[str, Form]] = iter(())
        self._attempt: tuple[str, Form, Reading[CallUpdate | None]] | None = None
        self._broken: str | None = None
        # What waits on an open code span, each with its source text.
        self._span: Span | None = None
        self._pending: list[tuple[Piece, str]] = []
        self._span_budget = 0

    def feed(self, delta: str) -> list[Piece]:
        if delta.endswith(">") and len(delta) <= self._limit:
            for read in self._grammar.injected:
                if updates := read(delta):
                    return [*self._release(BREAK), *updates]
        idle = delta and not (self._attempt or self._span or self._trailer)
        if idle and not self._grammar.opener.search(delta):
            self._code.feed(delta)
            self.plain = self._code.mid_line
            return [delta]
        self._cursor.text, self._cursor.pos, self._start = delta, 0, 0
        self._scan()
        return self._take()

    def report(self, update: CallUpdate) -> list[Piece]:
        """Place a call that came beside the text. What is held stands before it, and goes out."""
        return [*self._release(END), update]

    def finish(self) -> list[Piece]:
        """Release all that is held. The scanner can be fed again afterwards."""
        return self._release(END)

    def _release(self, beyond: str) -> list[Piece]:
        if self._attempt:
            cursor = self._cursor
            cursor.text, cursor.pos, self._start, cursor.closed = "", 0, 0, beyond
            self._scan()
            cursor.closed = None
        self._trailer = ""
        if self._span:
            self._code.settle()
            self._resolve(as_text=self._span.matched)
        return self._take()

    def _take(self) -> list[Piece]:
        self._cursor.text = ""
        self.plain = self._code.mid_line and not (self._attempt or self._span or self._trailer)
        out, self._out = self._out, []
        if len(out) < 2:
            return out
        pieces: list[Piece] = []
        run: list[str] = []
        for piece in out:
            if isinstance(piece, str):
                run.append(piece)
            else:
                pieces += ("".join(run), piece) if run else (piece,)
                run = []
        return [*pieces, "".join(run)] if run else pieces

    def _scan(self) -> None:
        while self._attempt or self._find_candidate():
            if self._attempt and not self._resume(*self._attempt):
                return

    def _find_candidate(self) -> bool:
        cursor, code = self._cursor, self._code
        text = cursor.text
        if self._trailer:
            while text.startswith(self._trailer, cursor.pos):
                cursor.pos += 1
            if cursor.pos < len(text):
                self._trailer = ""
        match = self._grammar.opener.search(text, cursor.pos)
        start = match.start() if match else len(text)
        self._text(text[cursor.pos : start])
        if not match:
            return False
        if text[start] != "`":
            code.settle()
            self._check_span()
        self._start = start
        self._broken = None
        forms = self._grammar.forms_in_thought if self._thinking else self._grammar.forms
        self._forms = iter(() if code.in_fence else forms)
        self._next_form()
        return True

    def _next_form(self) -> None:
        """Give the candidate to the next form that fits, or give up on it."""
        cursor, code = self._cursor, self._code
        for dialect, form in self._forms:
            if (
                form.opener.startswith(cursor.text[self._start : self._start + len(form.opener)])
                and (code.line_blank or not form.own_line)
                and (code.first_column or not form.first_column)
            ):
                cursor.pos = self._start
                self._attempt = dialect, form, form.parse(cursor)
                return
        self._attempt = None
        if self._broken and not code.span:
            self.malformed.append(self._broken)
        self._text(cursor.text[self._start])
        cursor.pos = self._start + 1

    def _resume(self, dialect: str, form: Form, parser: Reading[CallUpdate | None]) -> bool:
        """Let the parser read on. False means that it needs more text."""
        cursor = self._cursor
        try:
            next(parser)
        except StopIteration as done:
            if self._held_size + cursor.pos - self._start <= self._limit:
                self._accept(form, done.value)
                return True
            self._broken = dialect
        except MalformedError:
            self._broken = dialect
        except NotMarkupError:
            pass
        else:
            size = self._held_size + len(cursor.text) - self._start
            if size <= self._limit:
                self._held.append(cursor.text[self._start :])
                self._held_size = size
                return False
            self._broken = dialect
        if self._held:
            cursor.text = "".join([*self._held, cursor.text])
            self._held, self._held_size = [], 0
        self._next_form()
        return True

    def _accept(self, form: Form, update: CallUpdate | None) -> None:
        raw = "".join([*self._held, self._cursor.text[self._start : self._cursor.pos]])
        self._held, self._held_size, self._attempt = [], 0, None
        if update is None and (form in THOUGHT_STARTS or form in THOUGHT_ENDS):
            self._thinking = form in THOUGHT_STARTS and not self._code.span
            self._text(raw)
            return
        self._trailer = form.trailer
        if form.own_line:
            self._code.end_paragraph()
            self._check_span()
        piece: Piece = replace(update, raw=raw) if update else ""
        if self._code.span:
            if not self._span:
                self._span, self._span_budget = self._code.span, self._limit
            self._pending.append((piece, raw))
            self._span_budget -= len(raw)
            self._check_span()
        elif piece:
            self._out.append(piece)

    def _text(self, text: str) -> None:
        if self._span and text:
            head, text = text[: self._span_budget + 1], text[self._span_budget + 1 :]
            self._code.feed(head)
            self._pending.append((head, head))
            self._span_budget -= len(head)
            self._check_span()
        if text:
            self._code.feed(text)
            self._out.append(text)

    def _check_span(self) -> None:
        if self._span and (not self._span.open or self._span_budget < 0):
            self._resolve(as_text=self._span.matched or self._span.open)

    def _resolve(self, *, as_text: bool) -> None:
        pieces = (raw if as_text else piece for piece, raw in self._pending)
        self._out.extend(piece for piece in pieces if piece)
        self._span, self._pending = None, []
