"""Cards as Markdown, for any chat client. Text cannot be updated, so a result is its own block."""

import re

from msgspec.structs import replace

from toolcards.clients.inserting import InsertingEncoder
from toolcards.clients.labels import Labels, file_paragraph, is_web, link
from toolcards.jsontext import Json, string, well_formed
from toolcards.markup.markdown import write_ending, write_start
from toolcards.model.cards import FINAL
from toolcards.model.events import CardUpdate, Citation, End
from toolcards.model.request import Incoming, Request
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.fields import checked_messages
from toolcards.protocols.openai_chat.load import load_request
from toolcards.protocols.openai_chat.view import ChatView

_SOURCES = "**🔗 Sources**\n\n"
_SOURCE_LINE = re.compile(r"[0-9]+\. \[.*\]\(https?://[^\s()]*\)")
_MOST_SOURCES = 200


class MarkdownEncoder(InsertingEncoder):
    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options)
        self._labels = Labels()

    def card(self, update: CardUpdate) -> bytes:
        card = update.card
        if not update.new and card.state not in FINAL:
            return b""
        display = card.display(self.options.styles)
        card = replace(card, name=self._labels.prefix(card) + card.name)
        blocks = write_start(card, display) if update.new else ""
        if card.state in FINAL:
            blocks += write_ending(card, display) + "".join(map(file_paragraph, card.attachments))
        return self.insert(self.pages[update.choice].open_block() + blocks, update.choice)


class _WithSources(MarkdownEncoder):
    """Ends a reply with a list of its sources, which the view takes off again in a history."""

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options)
        self._sources: dict[str, str] = {}

    def citation(self, event: Citation) -> bytes:
        if is_web(event.url) and not event.choice and len(self._sources) < _MOST_SOURCES:
            self._sources.setdefault(event.url, link(event.title, event.url))
        return super().citation(event)

    def end(self, end: End) -> bytes:
        # In an open fence the list would be code, and closing that would change the reply.
        if not self._sources or self.pages[0].open_block().strip():
            return super().end(end)
        lines = "\n".join(f"{n}. {source}" for n, source in enumerate(self._sources.values(), 1))
        return self.frame({"content": well_formed(f"\n\n{_SOURCES}{lines}")}) + super().end(end)


class MarkdownView(ChatView):
    name = "markdown"

    def load_request(self, incoming: Incoming) -> Request:
        sent = checked_messages(incoming.body)
        messages = list(map(_without_sources, sent))
        body = None if messages == sent else {**incoming.body, "messages": messages}
        return load_request(incoming, body)

    def encoder(self, request: Request, options: EncoderOptions) -> Encoder:
        # A list after the text would break a reply that is to be JSON.
        is_json = request.settings.schema or request.settings.json_object
        return MarkdownEncoder(options) if is_json else _WithSources(options)


def _without_sources(message: Json) -> Json:
    text, heading, listed = string(message, "content").rpartition(_SOURCES)
    is_list = heading and all(map(_SOURCE_LINE.fullmatch, listed.strip().split("\n")))
    if not (is_list and message["role"] == "assistant"):
        return message
    return {**message, "content": text.removesuffix("\n\n")}
