"""The Vercel AI SDK's UI messages, as `useChat` sends and reads them."""

from toolcards.model.request import ChatRequest, Incoming
from toolcards.protocols.ai_sdk.encoder import UiMessageWriter
from toolcards.protocols.ai_sdk.load import read_chat
from toolcards.protocols.encoder import Setting, View, Writer
from toolcards.protocols.transcript import call_ids


class AiSdkView(View):
    name = "ai-sdk"

    def read(self, incoming: Incoming) -> ChatRequest:
        return read_chat(incoming)

    def writer(self, request: ChatRequest, setting: Setting) -> Writer:
        return UiMessageWriter(setting, call_ids(request))
