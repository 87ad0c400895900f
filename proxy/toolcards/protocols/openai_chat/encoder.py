"""The base of the views that speak chat completions."""

from collections import defaultdict

from toolcards.jsontext import Json, well_formed
from toolcards.markup.code import CodeTracker
from toolcards.model.events import CardUpdate, End, Failure, Passthrough, Text
from toolcards.protocols import sse
from toolcards.protocols.encoder import Setting, Writer, error_body
from toolcards.protocols.openai_chat.chunks import chunk
from toolcards.protocols.openai_chat.completion import assemble


class ChatWriter(Writer):
    """Writes the text alone. Subclasses add the cards."""

    def text(self, event: Text) -> bytes:
        if event.frame:
            return event.frame
        before = self.other(Passthrough(event.rest)) if event.rest else b""
        return before + self.frame({"content": event.text}, event.choice)

    def card(self, update: CardUpdate) -> bytes:
        return b""

    def other(self, event: Passthrough) -> bytes:
        return event.frame or (sse.encode(event.chunk) if event.chunk else b"")

    def end(self, end: End) -> bytes:
        if end.failure:
            return self.failure(end.failure)
        finish = b"" if end.reason else self.frame({}, finish="stop")
        return finish + b"".join(map(self.other, end.tail)) + sse.DONE

    def failure(self, failure: Failure) -> bytes:
        """An error frame. No `[DONE]` follows, or a plain loop would take it for a clean stop."""
        error = error_body(failure.code, failure.message)["error"]
        return sse.encode({"error": {**error, **(failure.body or {})}})

    def assemble(self, stream: bytes) -> Json:
        return assemble(stream, self.setting.envelope)

    def frame(
        self, delta: Json, choice: int = 0, finish: str | None = None, **top: object
    ) -> bytes:
        return sse.encode({**chunk(self.setting.envelope, delta, choice, finish), **top})


class Page:
    """The text that a client has been shown for one choice."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        # What the reply's next text needs in front of it, to get back into its code fence.
        self.reopen = ""
        self._code = CodeTracker()
        self._followed = 0

    def leave_fence(self) -> str:
        """The text that closes an open fence ahead of a card."""
        self._code.feed("".join(self.pieces[self._followed :]))
        self._followed = len(self.pieces)
        self.reopen = self.reopen or self._code.opener()
        return self._code.closer()

    def resume(self) -> str:
        """The text that takes the reply up again after a card."""
        reopen, self.reopen = self.reopen, ""
        return reopen


class InsertingWriter(ChatWriter):
    """A writer that adds text of its own, and so has to remember what the client saw."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.pages: defaultdict[int, Page] = defaultdict(Page)

    def text(self, event: Text) -> bytes:
        page = self.pages[event.choice]
        before = self.insert(page.resume(), event.choice) if page.reopen else b""
        page.pieces.append(event.text)
        return before + super().text(event)

    def insert(self, text: str, choice: int) -> bytes:
        if not text:
            return b""
        text = well_formed(text)  # a client could not send half a surrogate pair back
        self.pages[choice].pieces.append(text)
        return self.frame({"content": text}, choice)

    def shown(self, choice: int) -> str | None:
        return "".join(self.pages[choice].pieces)
