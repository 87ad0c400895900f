"""Every view."""

from toolcards.clients.cards import CardsView
from toolcards.clients.librechat.view import LibreChatView
from toolcards.clients.markdown import MarkdownView
from toolcards.clients.openwebui.view import LegacyView, OpenWebUiView
from toolcards.clients.tags import TagsView
from toolcards.protocols.registry import PROTOCOL_VIEWS
from toolcards.protocols.view import View

# Each is served under /<name>/v1.
_CHAT_VIEWS: tuple[View, ...] = (
    CardsView(),
    MarkdownView(),
    TagsView(),
    LibreChatView(),
    OpenWebUiView(),
    LegacyView(),
)

VIEWS = {view.name: view for view in (*_CHAT_VIEWS, *PROTOCOL_VIEWS)}
