"""Native cards in unmodified LibreChat.

LibreChat draws a card only for a tool that it calls itself. So each card is written as a call to
the proxy's own MCP server, the relay, whose tools run nothing and wait for the backend's result.
"""

from toolcards.clients.librechat import calls, titles
from toolcards.clients.librechat.encoder import RelayEncoder
from toolcards.clients.librechat.load import LibreChatRequest, load_request
from toolcards.clients.markdown import MarkdownEncoder
from toolcards.model.request import Incoming, Request
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.openai_chat.encoder import ChatEncoder
from toolcards.protocols.openai_chat.view import ChatView


class LibreChatView(ChatView):
    name = "librechat"

    def load_request(self, incoming: Incoming) -> LibreChatRequest:
        return load_request(incoming)

    def encoder(self, request: Request, options: EncoderOptions) -> Encoder:
        assert isinstance(request, LibreChatRequest)
        if request.task:
            return ChatEncoder(options)
        if request.server and request.settings.choices == 1:
            return RelayEncoder(request, options)
        return MarkdownEncoder(options)

    def answer_task(self, request: Request) -> str:
        return titles.answer(request)

    def sample_request(self) -> LibreChatRequest:
        return LibreChatRequest(
            **vars(super().sample_request()),
            server=calls.SERVER,
            offered=frozenset(calls.USUAL_NAMES),
        )
