"""Facts about Anthropic's content blocks, and their counterparts in chat completions."""

import re
from typing import Any

from toolcards.jsontext import Json, as_text, member, objects, string

# The dialect of a call that Anthropic's own servers ran.
SERVER = "anthropic"
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
THINKING = ("thinking", "redacted_thinking")

FINISH_OF_STOP = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "pause_turn": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}

_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,")


class UnsupportedError(ValueError):
    """The request holds something that the upstream's API has no way to say."""


def is_server_result(block: Json) -> bool:
    return string(block, "type").endswith("_tool_result")


def text_of(content: Any) -> str:
    """The text of a string, or of a list of parts or blocks."""
    if isinstance(content, str):
        return content
    return "".join(string(part, "text") for part in objects(content))


def result_text(content: Any) -> str:
    """A tool's result as text. What is not plain text is serialised."""
    if content is None:
        return ""
    if isinstance(content, list) and all(
        isinstance(part, dict) and part.get("type") == "text" for part in content
    ):
        return "\n".join(string(part, "text") for part in content)
    return as_text(content)


def server_result_failed(block: Json) -> bool:
    content = member(block, "content")
    return bool(
        block.get("is_error")
        or string(content, "type").endswith("_error")
        or content.get("return_code")
    )


def chat_usage(usage: Json) -> Json:
    def count(key: str) -> int:
        value = usage.get(key)
        return value if isinstance(value, int) else 0

    cached = count("cache_read_input_tokens")
    prompt = count("input_tokens") + count("cache_creation_input_tokens") + cached
    return {
        "prompt_tokens": prompt,
        "completion_tokens": count("output_tokens"),
        "total_tokens": prompt + count("output_tokens"),
        "prompt_tokens_details": {"cached_tokens": cached},
    }


def as_block(part: Json) -> Json:
    """A chat content part as a block."""
    match part.get("type"):
        case "text" | "refusal":
            block: Json = {"type": "text", "text": string(part, "text") or string(part, "refusal")}
        case "image_url":
            url = string(part, "image_url") or string(member(part, "image_url"), "url")
            block = {"type": "image", "source": _source(url)}
        case "file" if data := string(member(part, "file"), "file_data"):
            block = {"type": "document", "source": _source(data)}
        case "file" | "input_audio":
            raise UnsupportedError(f"An Anthropic upstream cannot take this {part['type']} part.")
        case _:
            return part
    return {**block, "cache_control": part["cache_control"]} if "cache_control" in part else block


def _source(url: str) -> Json:
    if match := _DATA_URL.match(url):
        return {"type": "base64", "media_type": match[1], "data": url[match.end() :]}
    return {"type": "url", "url": url}


def as_part(block: Json) -> Json:
    """A block as a chat content part."""
    kind, source = block.get("type"), member(block, "source")
    if kind == "text":
        return {"type": "text", "text": string(block, "text")}
    if kind not in ("image", "document"):
        return {"type": "text", "text": as_text(block)}
    if source.get("type") in ("text", "content"):
        return {"type": "text", "text": string(source, "data") or text_of(source.get("content"))}
    url = string(source, "url")
    if source.get("type") == "base64":
        url = f"data:{string(source, 'media_type')};base64,{string(source, 'data')}"
    if kind == "image" and url:
        return {"type": "image_url", "image_url": {"url": url}}
    if source.get("type") == "base64":
        name = string(block, "title") or "document.pdf"
        return {"type": "file", "file": {"filename": name, "file_data": url}}
    raise UnsupportedError(
        f"A chat completions upstream cannot take a {kind} whose source is {source.get('type')!r}."
    )
