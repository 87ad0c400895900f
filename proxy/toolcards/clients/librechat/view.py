"""Native cards in unmodified LibreChat.

LibreChat draws a card only for a tool that it calls itself. So each card is written as a call to
the proxy's own MCP server, the relay, whose tools run nothing and wait for the backend's result.
"""

from toolcards.clients.librechat import calls
from toolcards.clients.librechat import load as reading
from toolcards.clients.librechat.encoder import RelayWriter
from toolcards.clients.librechat.load import LibreChatRequest
from toolcards.clients.markdown import MarkdownWriter
from toolcards.model.request import ChatRequest, Incoming
from toolcards.protocols.encoder import Setting, View, Writer


class LibreChatView(View):
    name = "librechat"

    def read(self, incoming: Incoming) -> LibreChatRequest:
        return reading.read(incoming)

    def writer(self, request: ChatRequest, setting: Setting) -> Writer:
        assert isinstance(request, LibreChatRequest)
        if request.server and request.body.get("n") in (None, 1):
            return RelayWriter(request, setting)
        return MarkdownWriter(setting)

    def sample_request(self) -> LibreChatRequest:
        return LibreChatRequest(
            **vars(super().sample_request()),
            server=calls.SERVER,
            offered=frozenset(calls.USUAL_NAMES),
        )
