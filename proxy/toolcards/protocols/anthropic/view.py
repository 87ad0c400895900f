"""Anthropic's Messages API. A card is an `mcp_tool_use` block and, later, its `mcp_tool_result`."""

from toolcards.jsontext import Json
from toolcards.model.request import ChatRequest, Incoming, read_request
from toolcards.protocols.anthropic.encoder import MessagesWriter, error_event
from toolcards.protocols.anthropic.forward import ForwardingWriter
from toolcards.protocols.encoder import Setting, View, Writer

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    504: "timeout_error",
}


class AnthropicView(View):
    name = "anthropic"

    def read(self, incoming: Incoming) -> ChatRequest:
        return read_request(incoming, "anthropic")

    def writer(self, request: ChatRequest, setting: Setting) -> Writer:
        native = setting.upstream_api == "anthropic"
        return ForwardingWriter(setting) if native else MessagesWriter(setting)

    def sample_request(self) -> ChatRequest:
        return ChatRequest("anthropic", {"messages": []}, None, model="replay", stream=True)

    def error(self, status: int, code: str, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return error_event(kind, code, message)
