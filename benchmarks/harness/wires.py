"""A reply of plain text in each API that an upstream can speak."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import json

from benchmarks.harness.scripts import MODEL, frame


class Wire(NamedTuple):
    opening: bytes
    frames: list[bytes]
    closing: bytes


def _typed(kind: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), json.encode({"type": kind, **fields}))


def _chat(number: int, deltas: Sequence[str]) -> Wire:
    return Wire(
        frame(number, {"role": "assistant", "content": ""}),
        [frame(number, {"content": delta}) for delta in deltas],
        frame(number, {}, "stop") + b"data: [DONE]\n\n",
    )


def _anthropic(number: int, deltas: Sequence[str]) -> Wire:
    usage = {"input_tokens": 12, "output_tokens": 1}
    named = {"id": f"msg_{number:024}", "type": "message", "role": "assistant", "model": MODEL}
    message = {**named, "content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
    stop = {"stop_reason": "end_turn", "stop_sequence": None}
    return Wire(
        _typed("message_start", message=message)
        + _typed("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        [
            _typed("content_block_delta", index=0, delta={"type": "text_delta", "text": delta})
            for delta in deltas
        ],
        _typed("content_block_stop", index=0)
        + _typed("message_delta", delta=stop, usage={"output_tokens": len(deltas)})
        + _typed("message_stop"),
    )


def _responses(number: int, deltas: Sequence[str]) -> Wire:
    response = {"id": f"resp_{number:048}", "object": "response", "model": MODEL}
    item = {"id": f"msg_{number:048}", "type": "message", "role": "assistant", "content": []}
    where = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    whole = {**item, "content": [{"type": "output_text", "text": "".join(deltas)}]}
    return Wire(
        _typed("response.created", response={**response, "status": "in_progress"})
        + _typed("response.output_item.added", output_index=0, item=item),
        [
            _typed("response.output_text.delta", sequence_number=at, **where, delta=delta)
            for at, delta in enumerate(deltas, 2)
        ],
        _typed("response.output_item.done", output_index=0, item=whole)
        + _typed(
            "response.completed", response={**response, "status": "completed", "output": [whole]}
        ),
    )


def _ag_ui(number: int, deltas: Sequence[str]) -> Wire:
    def event(kind: str, **fields: str) -> bytes:
        return b"data: %b\n\n" % json.encode({"type": kind, "timestamp": 10**12, **fields})

    run, message = {"threadId": "thread", "runId": "run"}, {"messageId": f"{number:036}"}
    return Wire(
        event("RUN_STARTED", **run) + event("TEXT_MESSAGE_START", **message, role="assistant"),
        [event("TEXT_MESSAGE_CONTENT", **message, delta=delta) for delta in deltas],
        event("TEXT_MESSAGE_END", **message) + event("RUN_FINISHED", **run),
    )


def _langgraph(number: int, deltas: Sequence[str]) -> Wire:
    """Each token comes with the run's metadata, which is most of its bytes."""

    def event(name: str, value: object) -> bytes:
        return b"event: %b\r\ndata: %b\r\n\r\n" % (name.encode(), json.encode(value))

    uuid = f"{number:036}"
    origin = {
        **dict.fromkeys(("run_id", "thread_id", "assistant_id", "langgraph_request_id"), uuid),
        **dict.fromkeys(("langgraph_checkpoint_ns", "checkpoint_ns"), f"model:{uuid}"),
        **dict.fromkeys(("user_id", "langgraph_auth_user_id"), ""),
        "created_by": "system",
        "graph_id": "agent",
        "run_attempt": 1,
        "langgraph_step": 1,
        "langgraph_version": "1.0.0",
        "langgraph_api_version": "0.5.0",
        "langgraph_plan": "developer",
        "langgraph_host": "self-hosted",
        "langgraph_node": "model",
        "langgraph_triggers": ["branch:to:model"],
        "langgraph_path": ["__pregel_pull", "model"],
        "ls_temperature": None,
        "ls_provider": "openai",
        "ls_model_name": MODEL,
        "ls_model_type": "chat",
    }
    message = {
        "additional_kwargs": {},
        "response_metadata": {"model_provider": "openai"},
        "name": None,
        "id": f"lc_run--{uuid}",
        "usage_metadata": None,
        "tool_calls": [],
        "invalid_tool_calls": [],
    }
    token = {**message, "type": "AIMessageChunk", "tool_call_chunks": [], "chunk_position": None}
    whole = {**message, "type": "ai", "content": "".join(deltas)}
    return Wire(
        event("metadata", {"run_id": uuid, "attempt": 1}),
        [event("messages", [{"content": delta, **token}, origin]) for delta in deltas],
        event("updates", {"model": {"messages": [whole]}}),
    )


OVER_HTTP: dict[str, Callable[[int, Sequence[str]], Wire]] = {
    "openai": _chat,
    "anthropic": _anthropic,
    "responses": _responses,
    "ag-ui": _ag_ui,
    "langgraph": _langgraph,
}
