"""Messages for clients. A card is an `mcp_tool_use` block and, later, its `mcp_tool_result`."""

from collections.abc import Mapping

from toolcards.jsontext import Json, integer, timestamp
from toolcards.model.request import Incoming, Request
from toolcards.protocols.anthropic import NAME
from toolcards.protocols.anthropic.encoder import MessagesEncoder, error_event
from toolcards.protocols.anthropic.forward import ForwardingEncoder
from toolcards.protocols.anthropic.load import load_request
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.view import View

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    504: "timeout_error",
}


class AnthropicView(View):
    name = protocol = NAME
    path = "/v1/messages"
    count_path = "/v1/messages/count_tokens"

    def load_request(self, incoming: Incoming) -> Request:
        return load_request(incoming)

    def encoder(self, request: Request, options: EncoderOptions) -> Encoder:
        forwarding = options.upstream_api == NAME
        return ForwardingEncoder(options) if forwarding else MessagesEncoder(options)

    def error(self, status: int, code: str, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return error_event(kind, code, message)

    def dump_models(self, models: list[Json], headers: Mapping[str, str]) -> Json | None:
        if "anthropic-version" not in headers:
            return None
        first_id, last_id = (models[0]["id"], models[-1]["id"]) if models else (None, None)
        page = {"has_more": False, "first_id": first_id, "last_id": last_id}
        return {"data": list(map(_model, models)), **page}


def _model(model: Json) -> Json:
    created = integer(model, "created") or 0
    made = timestamp(created if 0 <= created < 2**32 else 0)
    return {"type": "model", "display_name": model["id"], "created_at": made, **model}
