"""Cards as Markdown, for any chat client. Text cannot be updated, so a result is its own block."""

from toolcards.clients.inserting import InsertingEncoder
from toolcards.markup.markdown import write_ending, write_start
from toolcards.model.cards import FINAL
from toolcards.model.events import CardUpdate
from toolcards.model.request import Request
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.openai_chat.view import ChatView


class MarkdownEncoder(InsertingEncoder):
    def card(self, update: CardUpdate) -> bytes:
        card = update.card
        if not update.new and card.state not in FINAL:
            return b""
        display = card.display(self.options.styles)
        blocks = write_start(card, display) if update.new else ""
        if card.state in FINAL:
            blocks += write_ending(card, display)
        page = self.pages[update.choice]
        closer = page.leave_fence()
        return self.insert(
            closer + _blank_line([*page.pieces[-2:], closer]) + blocks, update.choice
        )


class MarkdownView(ChatView):
    name = "markdown"

    def encoder(self, request: Request, options: EncoderOptions) -> Encoder:
        return MarkdownEncoder(options)


def _blank_line(before: list[str]) -> str:
    """The line ends that are missing for a blank line after this text."""
    ending = "".join(piece[-2:] for piece in before)[-2:]
    return "\n" * (2 - len(ending) + len(ending.rstrip("\n"))) if ending else ""
