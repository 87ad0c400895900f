"""The UI message stream for clients."""

from toolcards.model.request import Incoming, Request
from toolcards.protocols.ai_sdk import NAME
from toolcards.protocols.ai_sdk.encoder import UiMessageEncoder
from toolcards.protocols.ai_sdk.load import load_request
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.view import View


class AiSdkView(View):
    name = protocol = NAME
    path = "/ai-sdk/chat"

    def load_request(self, incoming: Incoming) -> Request:
        return load_request(incoming)

    def encoder(self, request: Request, options: EncoderOptions) -> Encoder:
        return UiMessageEncoder(options, request)
