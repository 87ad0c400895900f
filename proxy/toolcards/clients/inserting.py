"""The base of the encoders that add text of their own to a reply."""

from collections import defaultdict

from toolcards.jsontext import well_formed
from toolcards.markup.code import CodeTracker
from toolcards.model.events import TextDelta
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.openai_chat.encoder import ChatEncoder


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

    def open_block(self) -> str:
        """The text that leaves an open fence and then a blank line, as a Markdown block needs."""
        closer = self.leave_fence()
        ending = "".join(piece[-2:] for piece in (*self.pieces[-2:], closer))[-2:]
        return closer + ("\n" * (2 - len(ending) + len(ending.rstrip("\n"))) if ending else "")

    def resume(self) -> str:
        """The text that takes the reply up again after a card."""
        reopen, self.reopen = self.reopen, ""
        return reopen


class InsertingEncoder(ChatEncoder):
    """Remembers what the client saw, by which the reply is recognised later."""

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options)
        self.pages: defaultdict[int, Page] = defaultdict(Page)

    def text(self, event: TextDelta) -> bytes:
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

    def shown(self, choice: int, text: str) -> str:
        return "".join(self.pages[choice].pieces)
