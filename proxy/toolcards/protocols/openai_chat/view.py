"""The base of the views whose clients speak chat completions."""

from toolcards.model.request import Incoming, Request
from toolcards.protocols.openai_chat import NAME
from toolcards.protocols.openai_chat.load import load_request
from toolcards.protocols.view import View


class ChatView(View):
    protocol = NAME

    def load_request(self, incoming: Incoming) -> Request:
        return load_request(incoming)
