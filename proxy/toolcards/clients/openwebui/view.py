"""Open WebUI's requests: which are turns of a chat, and which are tasks beside it."""

from toolcards.clients.markdown import MarkdownEncoder
from toolcards.clients.openwebui.encoder import OpenWebUiEncoder
from toolcards.model.request import Incoming, Request, filled
from toolcards.model.turns import Message
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.openai_chat.encoder import ChatEncoder
from toolcards.protocols.openai_chat.view import ChatView

# Set on the connection to the placeholder `{{TASK}}`, which is empty for a turn of the chat.
TASK_HEADER = "X-OpenWebUI-Task"
# How its default task prompts begin. `### Task:` alone also begins a turn with retrieved context.
_TASK_OPENINGS = (
    "### Task:\nGenerate a concise",
    "### Task:\nGenerate 1-3 broad tags",
    "### Task:\nGenerate a detailed prompt",
    "### Task:\nPredict 3-5 useful",
    "### Task:\nAnalyze the chat history",
    "### Task:\nYou are an autocompletion system",
    "### Task:\nSummarize the conversation history",
    "Your task is to reflect the speaker's",
    "Review the completed conversation turn",
    "Available Tools: [",
)
_TEMPORARY_CHATS = ("temporary:", "local:")


class OpenWebUiView(ChatView):
    name = "openwebui"

    def load_request(self, incoming: Incoming) -> Request:
        request = super().load_request(incoming)
        request.whole_chat = True
        # It would try to run a call of a tool that it never offered, and ask the backend again.
        request.others_are_cards = request.stream
        task = filled(incoming.headers, TASK_HEADER.lower())
        request.task = _looks_like_task(request) if task is None else bool(task)
        # All the temporary chats of a browser tab have one id, and would share a backend session.
        if request.conversation.startswith(_TEMPORARY_CHATS):
            request.conversation = ""
        return request

    def encoder(self, request: Request, options: EncoderOptions) -> Encoder:
        if request.task:
            return ChatEncoder(options)
        return OpenWebUiEncoder(options) if request.stream else MarkdownEncoder(options)


def _looks_like_task(request: Request) -> bool:
    if request.stream or request.tools:
        return False
    match [t for t in request.turns if not (isinstance(t, Message) and t.role == "system")]:
        case [Message(role="user")]:
            return any(turn.text.startswith(_TASK_OPENINGS) for turn in request.turns)
    return False
