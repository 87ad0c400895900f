"""The requests that Open WebUI makes beside a chat: telling them from turns, and answering them."""

import re
from collections.abc import Mapping
from textwrap import shorten

from toolcards.jsontext import Json, as_text, well_formed
from toolcards.model.messages import Message
from toolcards.model.request import Request, filled

# Set on the connection to the placeholder `{{TASK}}`, which is empty for a turn of the chat.
TASK_HEADER = "X-OpenWebUI-Task"
# How its default task prompts begin. `### Task:` alone also begins a turn with retrieved context.
_OPENINGS = {
    "### Task:\nGenerate a concise": "title_generation",
    "### Task:\nGenerate 1-3 broad tags": "tags_generation",
    "### Task:\nGenerate a detailed prompt": "image_prompt_generation",
    "### Task:\nPredict 3-5 useful": "follow_up_generation",
    "### Task:\nSuggest 3-5 relevant follow-up": "follow_up_generation",
    "### Task:\nAnalyze the chat history": "query_generation",
    "### Task:\nYou are an autocompletion system": "autocomplete_generation",
    "### Task:\nSummarize the conversation history": "context_compaction",
    "Your task is to reflect the speaker's": "emoji_generation",
    "Review the completed conversation turn": "memory_review",
    "Available Tools: [": "function_calling",
}
# To an empty answer for any other task, Open WebUI has a fallback of its own.
_NOTHING: dict[str, Json] = {
    "tags_generation": {"tags": []},
    "follow_up_generation": {"follow_ups": []},
    "autocomplete_generation": {"text": ""},
    "function_calling": {"tool_calls": []},
}
_NO_MERGE = "Merging answers needs a model. Set `task_model` in the config of Toolcards."
_SPEAKER = re.compile(r"^(USER|ASSISTANT|SYSTEM|TOOL): ", re.MULTILINE)
_TITLE_CHARS = 50
_QUERY_CHARS = 400


def task_of(request: Request, headers: Mapping[str, str]) -> str:
    """Open WebUI's name for the task, or nothing for a turn of the chat."""
    if (named := filled(headers, TASK_HEADER.lower())) is not None:
        return named
    if request.stream or request.tools:
        return ""
    match [t for t in request.messages if not (isinstance(t, Message) and t.role == "system")]:
        case [Message(role="user")]:
            texts = [turn.text for turn in request.messages]
            found = (task for o, task in _OPENINGS.items() if any(t.startswith(o) for t in texts))
            return next(found, "")
    return ""


def answer(task: str, prompt: str) -> str:
    if task == "title_generation":
        said = _said_by_user(prompt)
        # Without a title, Open WebUI takes the user's message.
        return as_text({"title": _start(said[0], _TITLE_CHARS)} if said else {})
    if task == "query_generation":
        queries = [_start(text, _QUERY_CHARS) for text in _said_by_user(prompt)[-1:]]
        # Open WebUI looks for the object from the last brace on.
        return '{"queries":' + as_text(queries).replace("{", r"\u007b") + "}"
    if task == "moa_response_generation":
        return _NO_MERGE
    return as_text(_NOTHING.get(task, ""))


def _said_by_user(prompt: str) -> list[str]:
    """A prompt quotes the chat with each message's role at the start of a line."""
    _, *parts = _SPEAKER.split(prompt.rpartition("</chat_history>")[0] or prompt)
    spoken = zip(parts[::2], parts[1::2], strict=True)
    return [text for role, text in spoken if role == "USER" and text.strip()]


def _start(text: str, most: int) -> str:
    text = well_formed(" ".join(text.split())[: most + 1])
    words = shorten(text, most, placeholder="…")
    # Some scripts have no spaces to cut at.
    return words if len(words) > most // 2 or len(text) <= most else text[: most - 1] + "…"
