"""Words for the fields of a card that a client has no place for."""

from urllib.parse import quote

from toolcards.markup.markdown import plain
from toolcards.model.cards import Card, ResultFile

UNDER = " \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} "
_NAME_SHOWN = 40
_TITLE_SHOWN = 200


class Labels:
    """Names each call of a sub-agent after the call that started the sub-agent."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def prefix(self, card: Card) -> str:
        """What goes before the card's name. A parent must have been here before its calls."""
        self._names[card.id] = " ".join(card.name[:_NAME_SHOWN].split())
        parent = self._names.get(card.parent or "")
        return parent + UNDER if parent else ""


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def link(title: str, url: str) -> str:
    """A Markdown link that neither part can break out of."""
    target = quote(url, safe="%/:?#@!&+,;=", errors="replace")
    return f"[{plain(title[:_TITLE_SHOWN].strip() or url[:_TITLE_SHOWN])}]({target})"


def file_paragraph(file: ResultFile, *, shown: bool = False) -> str:
    """Markdown. An image on the web is a link too, or the user's browser would fetch it unasked."""
    if file.is_on_the_web:
        return f"Attached: {link(file.title, file.url)}\n\n"
    return f"Attached: {plain(file.title if shown else file.line)}\n\n"
