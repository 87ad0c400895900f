"""Responses for clients. A card is an `mcp_call` item, and a question an `mcp_approval_request`."""

from toolcards.model.request import Incoming, Request
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.responses import NAME
from toolcards.protocols.responses.encoder import ResponseEncoder
from toolcards.protocols.responses.forward import ForwardingEncoder
from toolcards.protocols.responses.load import load_request
from toolcards.protocols.view import View


class ResponsesView(View):
    name = protocol = NAME
    route = "responses"
    served_by = ("openai", NAME)

    def load_request(self, incoming: Incoming) -> Request:
        return load_request(incoming)

    def sample_request(self) -> Request:
        return load_request(Incoming({"model": "replay", "input": "", "stream": True}, b"", {}, {}))

    def encoder(self, request: Request, options: EncoderOptions) -> Encoder:
        forwarding = options.upstream_api == NAME
        return (ForwardingEncoder if forwarding else ResponseEncoder)(options, request)
