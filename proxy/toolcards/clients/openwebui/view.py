"""Open WebUI's requests, and which encoder answers each."""

from dataclasses import dataclass

from toolcards.clients.markdown import MarkdownEncoder
from toolcards.clients.openwebui import approvals, context, legacy, tasks
from toolcards.clients.openwebui.base import name_in
from toolcards.clients.openwebui.encoder import OpenWebUiEncoder
from toolcards.history.replies import prompt_text
from toolcards.model.messages import Answer, Message
from toolcards.model.request import Incoming, Request
from toolcards.protocols.encoder import Encoder, EncoderOptions
from toolcards.protocols.fields import checked_messages
from toolcards.protocols.openai_chat.encoder import ChatEncoder
from toolcards.protocols.openai_chat.load import load_request
from toolcards.protocols.openai_chat.view import ChatView

_TEMPORARY_CHATS = ("temporary:", "local:")


@dataclass(kw_only=True)
class _Task(Request):
    name: str


class OpenWebUiView(ChatView):
    name = "openwebui"

    def load_request(self, incoming: Incoming) -> Request:
        # Both views read both forms, since a chat outlives an upgrade of Open WebUI.
        sent = checked_messages(incoming.body)
        messages = [one for m in sent for one in legacy.as_calls(approvals.as_typed(m))]
        body = None if messages == sent else {**incoming.body, "messages": messages}
        request = load_request(incoming, body)
        _remove_labels(request)
        context.peel(request, after_answer=any(map(approvals.is_answer, sent[-2:-1])))
        # A reply goes on under its own id after a result, such as an answer.
        last = request.messages[-1]
        if sent[-1]["role"] != "user" or (isinstance(last, Message) and not last.is_prompt):
            request.follows = request.message_id
        request.whole_chat = True
        # It would try to run a call of a tool that it never offered, and ask the backend again.
        request.others_are_cards = request.stream
        # All the temporary chats of a browser tab have one id, and would share a backend session.
        if request.conversation.startswith(_TEMPORARY_CHATS):
            request.conversation = ""
        task = tasks.task_of(request, incoming.headers)
        request.task = bool(task)
        return _Task(**vars(request), name=task) if task else request

    def encoder(self, request: Request, options: EncoderOptions) -> Encoder:
        if request.task:
            return ChatEncoder(options)
        if not request.stream:
            return MarkdownEncoder(options)
        can_ask = any(tool.name == approvals.TOOL for tool in request.tools)
        return OpenWebUiEncoder(options, can_ask=can_ask)

    def answer_task(self, request: Request) -> str:
        assert isinstance(request, _Task)
        return tasks.answer(request.name, prompt_text(request.messages))


class LegacyView(OpenWebUiView):
    name = "openwebui-legacy"

    def encoder(self, request: Request, options: EncoderOptions) -> Encoder:
        return ChatEncoder(options) if request.task else legacy.LegacyEncoder(options)


def _remove_labels(request: Request) -> None:
    """A call that the store no longer has goes to the backend as Open WebUI returned it."""
    for turn in request.messages:
        for call in turn.calls if isinstance(turn, Answer) else ():
            if call.runner == "backend":
                call.name = name_in(call.name)
