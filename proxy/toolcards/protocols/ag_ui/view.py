"""AG-UI for clients."""

from toolcards.model.request import Incoming, Request
from toolcards.protocols.ag_ui import NAME
from toolcards.protocols.ag_ui.encoder import RunEncoder
from toolcards.protocols.ag_ui.load import load_request
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.view import View


class AgUiView(View):
    name = protocol = NAME
    path = "/ag-ui"

    def load_request(self, incoming: Incoming) -> Request:
        return load_request(incoming)

    def encoder(self, request: Request, options: EncoderOptions) -> Encoder:
        return RunEncoder(options, request)
