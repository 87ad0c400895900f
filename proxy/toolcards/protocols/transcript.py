"""Writing a chat completions request, for the views whose clients send something else."""

from base64 import b64decode
from typing import Any
from urllib.parse import unquote_to_bytes

from toolcards.jsontext import Json, as_text, objects, string
from toolcards.model.cards import is_card_id
from toolcards.model.request import ChatRequest, Incoming, bad_request, read_request

# Settings that an app may add to its request. Apps add much else, which a backend would refuse.
_SETTINGS = ("max_tokens", "temperature", "top_p", "reasoning_effort")
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


class Transcript:
    """Chat messages, put together from the pieces of a conversation in their order."""

    def __init__(self) -> None:
        self._messages: list[Json] = []
        # The assistant message that can still grow, and the reasoning of its reply so far.
        self._answer: Json | None = None
        self._reasoning: list[str] = []

    def message(self, role: str, parts: list[Json]) -> None:
        self.end_reply()
        content: str | list[Json] = parts
        if all(part["type"] == "text" for part in parts):
            content = "\n\n".join(part["text"] for part in parts)  # every backend takes a string
        if content:
            self._messages.append({"role": role, "content": content})

    def end_reply(self) -> None:
        self._answer, self._reasoning = None, []

    def reasoning(self, text: str) -> None:
        self._reasoning.append(text)

    def text(self, text: str) -> None:
        if text:
            if self._answer and "tool_calls" in self._answer:
                self._answer = None
            self._growing()["content"].append(text)

    def call(self, call_id: str, name: str, arguments: Any) -> None:
        answer, function = self._growing(), {"name": name, "arguments": as_text(arguments)}
        call = {"id": call_id, "type": "function", "function": function}
        answer.setdefault("tool_calls", []).append(call)
        # Thinking models refuse a call of theirs that comes back without the reasoning behind it.
        if not is_card_id(call_id) and any(self._reasoning):
            answer["reasoning_content"], self._reasoning = "".join(self._reasoning), []

    def result(self, call_id: str, content: str | list[Json], *, failed: bool) -> None:
        message = {"role": "tool", "tool_call_id": call_id, "content": content}
        self._messages.append({**message, "is_error": True} if failed else message)

    def request(
        self, incoming: Incoming, conversation: str, tools: list[Json], settings: Json
    ) -> ChatRequest:
        model = incoming.query.get("model") or incoming.default_model
        if not model:
            raise bad_request("Add `?model=` to the URL, or set `default_model` in the config.")
        if not self._messages:
            raise bad_request("The conversation has no message with any content.")
        body = {"model": model, "messages": list(map(_joined, self._messages)), "stream": True}
        body.update((key, settings[key]) for key in _SETTINGS if settings.get(key) is not None)
        if tools:
            body["tools"] = tools
        return read_request(incoming, "openai", body, conversation)

    def _growing(self) -> Json:
        if self._answer is None:
            self._answer = {"role": "assistant", "content": []}
            self._messages.append(self._answer)
        return self._answer


def _joined(message: Json) -> Json:
    if message["role"] != "assistant":
        return message
    return {**message, "content": "".join(message["content"]) or None}


def listed(holder: Json, key: str, where: str = "") -> list[tuple[str, Json]]:
    """The objects in a list, each with its path for error messages. The list may be absent."""
    value, path = holder.get(key), f"{where}.{key}".lstrip(".")
    if value is not None and not (isinstance(value, list) and len(objects(value)) == len(value)):
        raise bad_request(f"`{path}` must be a list of objects.")
    return [(f"{path}[{number}]", item) for number, item in enumerate(value or ())]


def required(holder: Json, key: str, where: str) -> str:
    if not string(holder, key):
        raise bad_request(f"`{where}.{key}` must be a string that is not empty.")
    return string(holder, key)


def call_ids(request: ChatRequest) -> list[str]:
    calls = (objects(message.get("tool_calls")) for message in request.body["messages"])
    return [string(call, "id") for some in calls for call in some]


def function_tool(name: str, description: str, schema: Json) -> Json:
    function = {"name": name, "parameters": schema or {"type": "object", "properties": {}}}
    if description:
        function["description"] = description
    return {"type": "function", "function": function}


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def file_part(url: str, media_type: str, name: str, where: str) -> Json:
    """An attachment as a content part. A URL is left for the backend to fetch."""
    media_type = media_type.partition(";")[0].lower()
    if media_type.partition("/")[0] == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    filename = name or f"attachment.{media_type.partition('/')[2] or 'bin'}"
    as_file = {"type": "file", "file": {"filename": filename, "file_data": url}}
    if url.startswith(("http://", "https://")):
        return as_file
    head, _, data = url.partition(",")
    if not head.startswith("data:"):
        raise bad_request(f"`{where}` must have a data, http or https URL.")
    encoded = head.endswith(";base64")
    if encoded and media_type in _AUDIO_FORMATS:
        audio = {"data": data, "format": _AUDIO_FORMATS[media_type]}
        return {"type": "input_audio", "input_audio": audio}
    if not media_type.startswith("text/") and media_type != "application/json":
        return as_file
    try:  # both APIs refuse such a file, and take its text
        text = (b64decode(data) if encoded else unquote_to_bytes(data)).decode(errors="replace")
    except ValueError:
        raise bad_request(f"`{where}` is not a valid data URL.") from None
    return text_part(f"{name}:\n{text}" if name else text)
