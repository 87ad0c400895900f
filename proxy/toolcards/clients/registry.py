"""Where each view is served."""

from toolcards.clients.cards import CardsView
from toolcards.clients.librechat.view import LibreChatView
from toolcards.clients.markdown import MarkdownView
from toolcards.clients.openwebui.view import OpenWebUiView
from toolcards.clients.tags import TagsView
from toolcards.protocols.ag_ui.view import AgUiView
from toolcards.protocols.ai_sdk.view import AiSdkView
from toolcards.protocols.anthropic.view import AnthropicView
from toolcards.protocols.encoder import View

# Views that speak chat completions, each under /<name>/v1.
CHAT_VIEWS: tuple[View, ...] = (
    CardsView(),
    MarkdownView(),
    TagsView(),
    LibreChatView(),
    OpenWebUiView(),
)

# Views with a protocol and a route of their own.
OWN_ROUTES: dict[str, View] = {
    "/v1/messages": AnthropicView(),
    "/ai-sdk/chat": AiSdkView(),
    "/ag-ui": AgUiView(),
}

VIEWS: dict[str, View] = {view.name: view for view in (*CHAT_VIEWS, *OWN_ROUTES.values())}
