"""The items of calls that a provider runs. Their types are many, so most are read alike."""

from typing import Any, Literal, NamedTuple

from toolcards.jsontext import Json, as_input, as_text, member, objects, string, without
from toolcards.model.cards import State

_ENVELOPE = ("id", "type", "status", "call_id", "created_by", "approval_request_id", "container_id")
_OUTPUTS = ("output", "outputs", "result", "results", "tools", "error")


class Outcome(NamedTuple):
    content: Any
    state: State | Literal["done"]
    known: bool = True


def call_id_of(item: Json) -> str:
    """An MCP call that was approved continues the card of its request."""
    return string(item, "call_id") or string(item, "approval_request_id") or string(item, "id")


def name_of(item: Json) -> str:
    name = string(item, "name") or string(item, "type").removesuffix("_call")
    return f"mcp__{label}__{name}" if (label := string(item, "server_label")) else name


def input_of(item: Json) -> Json:
    if "arguments" in item:
        return as_input(item["arguments"]) or {}
    fields = without(item, *_ENVELOPE, *_OUTPUTS, "name", "server_label")
    if action := member(item, "action") or member(item, "operation"):
        fields = without(action, "sources")
    return {key: value for key, value in fields.items() if value not in (None, [], "")}


def outcome_of(item: Json) -> Outcome:
    """Of an item that holds a result, with or without its call."""
    kind, status = string(item, "type"), item.get("status")
    content = next((item[key] for key in _OUTPUTS if item.get(key) is not None), None)
    if error := item.get("error"):
        return Outcome(_error_text(error), "error")
    if status in ("failed", "incomplete"):
        return Outcome(content, "error" if status == "failed" else "interrupted")
    if kind == "shell_call_output":
        return _shell(objects(content))
    if kind.endswith("_output"):  # Hermes calls every one of these completed
        return Outcome(content, "done")
    if kind == "image_generation_call" and content:
        media_type = f"image/{string(item, 'output_format') or 'png'}"
        content = [{"type": "image", "data": content, "mimeType": media_type}]
    elif kind == "code_interpreter_call":
        logs = ({"type": "text", "text": o["logs"]} if "logs" in o else o for o in objects(content))
        return Outcome(list(logs), "done")
    elif sources := objects(member(item, "action").get("sources")):
        content = content or "\n".join(string(one, "url") or as_text(one) for one in sources)
    return Outcome(content, "success", status == "completed" or content is not None)


def _error_text(error: Any) -> Any:
    return (
        error.get("content") or error.get("message") or error if isinstance(error, dict) else error
    )


def _shell(commands: list[Json]) -> Outcome:
    text = "".join(string(one, "stdout") + string(one, "stderr") for one in commands)
    for outcome in (member(one, "outcome") for one in commands):
        if outcome.get("type") == "timeout":
            return Outcome(f"Timed out\n{text}", "error")
        if code := outcome.get("exit_code"):
            return Outcome(f"Exit code {code}\n{text}", "error")
    return Outcome(text, "success")
