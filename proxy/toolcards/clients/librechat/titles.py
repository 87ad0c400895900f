"""LibreChat's request for a chat's title, and an answer that takes no model."""

import json
import textwrap

from toolcards.jsontext import Json
from toolcards.model.request import Request
from toolcards.protocols.openai_chat.load import text_of

_PROMPTS = ("Provide a concise, 5-word-or-less title", "Analyze this conversation and provide")
# LibreChat's prompts end in the first turn, written with these.
_USER, _AI = "User: ", "\nAI: "
_LONGEST = 48
_UNTITLED = "New Chat"


def asks_for_title(messages: list[Json]) -> bool:
    """One of LibreChat's own prompts, or a custom one around its summary of the first turn."""
    if len(messages) > 1:
        return False
    text = text_of(messages[0].get("content"))
    custom = _USER in text and _AI in text and "title" in text.lower()
    return custom or text.startswith(_PROMPTS)


def answer(request: Request) -> str:
    """The start of the user's first message, as JSON if `titleMethod` asks for that."""
    prompt = request.messages[0].text
    said = prompt.partition(_USER)[2] if _USER in prompt else prompt.partition("\n\n")[2]
    line = said.partition(_AI)[0].strip().partition("\n")[0][: 10 * _LONGEST]
    title = textwrap.shorten(line, _LONGEST, placeholder="…")
    if title == "…":  # one long word, as in a script without spaces
        title = line[: _LONGEST - 1] + "…"
    title = title or _UNTITLED
    if request.settings.schema or request.settings.json_object:
        return json.dumps({"title": title, "language": ""})
    return title
