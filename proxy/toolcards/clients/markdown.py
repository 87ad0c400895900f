"""Cards as Markdown, for any chat client. Text cannot be updated, so a result is its own block."""

from toolcards.markup.markdown import write_ending, write_start
from toolcards.model.cards import FINAL
from toolcards.model.events import CardUpdate
from toolcards.model.request import ChatRequest
from toolcards.protocols.encoder import Setting, View, Writer
from toolcards.protocols.openai_chat.encoder import InsertingWriter


class MarkdownWriter(InsertingWriter):
    def card(self, update: CardUpdate) -> bytes:
        card = update.card
        if not update.new and card.state not in FINAL:
            return b""
        display = card.display(self.setting.styles)
        blocks = write_start(card, display) if update.new else ""
        if card.state in FINAL:
            blocks += write_ending(card, display)
        page = self.pages[update.choice]
        closer = page.leave_fence()
        return self.insert(
            closer + _blank_line([*page.pieces[-2:], closer]) + blocks, update.choice
        )


class MarkdownView(View):
    name = "markdown"

    def writer(self, request: ChatRequest, setting: Setting) -> Writer:
        return MarkdownWriter(setting)


def _blank_line(before: list[str]) -> str:
    """The line ends that are missing for a blank line after this text."""
    ending = "".join(piece[-2:] for piece in before)[-2:]
    return "\n" * (2 - len(ending) + len(ending.rstrip("\n"))) if ending else ""
