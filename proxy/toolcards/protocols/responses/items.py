"""Reading a response's items. The types of hosted calls are many, so most are read alike."""

from mimetypes import types_map
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from msgspec.structs import replace

from toolcards.jsontext import (
    Json,
    as_input,
    as_text,
    integer,
    member,
    objects,
    string,
    well_formed,
    without,
)
from toolcards.model.cards import ResultFile, State
from toolcards.model.events import CallUpdate, Usage
from toolcards.protocols.responses import NAME

ADDED, DONE = "response.output_item.added", "response.output_item.done"
# The name of the card that lists the files which a message hands over. No model called it.
FILES = "container_files"
_ENVELOPE = (
    *("id", "type", "status", "call_id", "created_by", "approval_request_id", "container_id"),
    *("caller", "fingerprint", "execution"),
)
_RUN_BY_CLIENT = ("custom_tool_call", "computer_call", "local_shell_call", "apply_patch_call")
_OUTPUTS = ("output", "outputs", "result", "results", "tools", "error")


class Outcome(NamedTuple):
    content: Any
    state: State | Literal["done"]
    known: bool = True


def text_of(message: Json, key: str = "text") -> str:
    return "".join(string(part, key) for part in objects(message.get("content")))


def reasoning_of(item: Json) -> str:
    parts = (*objects(item.get("summary")), *objects(item.get("content")))
    return "\n\n".join(string(part, "text") for part in parts)


def source_of(annotation: Json) -> tuple[str, str]:
    """A URL and a title. A file has no address but its route in the API."""
    if annotation.get("type") == "file_citation":
        return _route("files", string(annotation, "file_id")), string(annotation, "filename")
    return string(annotation, "url"), string(annotation, "title")


def files_card(annotations: list[Json]) -> CallUpdate | None:
    """Only a key can fetch these files, so the result has their routes and they have no URL."""
    names: dict[str, str] = {}
    for one in annotations:
        file = ("files", file_id := string(one, "file_id"), "content")
        if one.get("type") == "container_file_citation":
            route = _route("containers", string(one, "container_id"), *file)
            names[route] = well_formed(string(one, "filename") or file_id)
        elif one.get("type") == "file_path":
            names[_route(*file)] = well_formed(file_id)
    if not names:
        return None
    return CallUpdate(
        dialect=NAME,
        state="success",
        name=FILES,
        input={},
        result="\n".join(f"{name}: {route}" for route, name in names.items()),
        attachments=tuple(ResultFile(name, media_type_of(name), "") for name in names.values()),
    )


def _route(*segments: str) -> str:
    return "/v1/" + "/".join(quote(well_formed(one), safe="") for one in segments)


def media_type_of(name: str) -> str:
    return types_map.get(f".{name.rpartition('.')[2].lower()}", "application/octet-stream")


def usage_of(counts: Json, *, ended: bool) -> Usage:
    """A response that failed has counted only as far as it got."""
    given, made = integer(counts, "input_tokens"), integer(counts, "output_tokens")
    usage = Usage(
        input_tokens=given,
        output_tokens=made,
        total_tokens=integer(counts, "total_tokens"),
        cached_tokens=integer(member(counts, "input_tokens_details"), "cached_tokens"),
        complete=ended and None not in (given, made),
    )
    if details := member(counts, "output_tokens_details"):
        return replace(usage, original={**usage.public(), "completion_tokens_details": details})
    return usage


def is_run_by_client(item: Json) -> bool:
    """For a call or a tool that is no function."""
    local = member(item, "environment").get("type") == "local"
    return local or item.get("execution") == "client" or item.get("type") in _RUN_BY_CLIENT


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
        return Outcome(error_text(error), "error")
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


def error_text(error: Any) -> Any:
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
