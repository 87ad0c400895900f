"""Anthropic's content blocks: their kinds, and how one grows from its deltas."""

from collections import defaultdict
from typing import Any

from toolcards.jsontext import (
    Json,
    as_input,
    as_text,
    id_text,
    member,
    objects,
    string,
    well_formed,
    without,
)
from toolcards.model.messages import Opaque

# Calls that Anthropic's own servers run.
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
THINKING = ("thinking", "redacted_thinking")


def is_server_result(block: Json) -> bool:
    return string(block, "type").endswith("_tool_result")


def server_result_failed(block: Json) -> bool:
    content = member(block, "content")
    return bool(
        block.get("is_error")
        or string(content, "type").endswith("_error")
        or content.get("return_code")
    )


def result_text(content: Any) -> str:
    """A tool's result as text. What is not plain text is serialised."""
    if content is None:
        return ""
    if isinstance(content, list) and all(
        isinstance(part, dict) and part.get("type") == "text" for part in content
    ):
        return "\n".join(string(part, "text") for part in content)
    return as_text(content)


def opaque(block: Json) -> Opaque:
    if block.get("type") in SERVER_CALLS:
        return Opaque(block, call_id=id_text(block, "id"))
    if is_server_result(block):
        return Opaque(block, call_id=id_text(block, "tool_use_id"), is_result=True)
    return Opaque(block)


class BlockBuilder:
    """A delta's strings continue the block's fields of the same name."""

    def __init__(self, start: Json) -> None:
        self.type = string(start, "type")
        self._block = dict(start)
        self._pieces = defaultdict[str, list[str]](list)
        self._citations: list[Any] = []

    @property
    def arguments(self) -> str:
        """A call's input, as it was spelled."""
        return "".join(self._pieces.get("partial_json", ())) or as_text(
            member(self._block, "input")
        )

    def add(self, delta: Json) -> None:
        if "citation" in delta:
            self._citations.append(delta["citation"])
        for key, value in without(delta, "type", "citation").items():
            if isinstance(value, str):
                self._pieces[key].append(value)
            elif value is not None:
                self._block[key] = value

    def whole(self) -> Json:
        block = dict(self._block)
        for key, pieces in self._pieces.items():
            if key != "partial_json":
                block[key] = well_formed(string(block, key) + "".join(pieces))
            elif any(pieces):
                block["input"] = as_input("".join(pieces))
        if self._citations:
            block["citations"] = objects(block.get("citations")) + self._citations
        return block
