"""The Responses wire of the scripted model."""

import json
import uuid

from tests.support import wire
from tests.support.backend import HANG

USAGE = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}


def as_chat(body):
    """A request in the form of chat completions, which the scripts and the tests read."""
    messages = []
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind == "message":
            content = item["content"]
            parts = [
                {"type": "text", "text": part["text"]} if "text" in part else {"type": "image"}
                for part in ([{"text": content}] if isinstance(content, str) else content)
            ]
            messages.append({"role": item["role"], "content": parts, "tool_calls": []})
        elif kind.endswith("_call"):
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": [], "tool_calls": []})
            messages[-1]["tool_calls"].append({"function": item})
        elif kind.endswith("_output"):
            messages.append({"role": "tool", "content": json.dumps(item["output"])})
    return {"messages": messages, "tools": body.get("tools")}


def stream(step, calls):
    own = uuid.uuid4().hex
    message = {"type": "message", "id": f"msg_{own}", "role": "assistant", "content": []}
    said = {**message, "content": [{"type": "output_text", "text": step.text}]}
    first = {"output_index": 0, "content_index": 0, "item_id": message["id"]}
    events = [
        ("created", {"response": {"id": own, "created_at": 0, "model": "scripted"}}),
        ("output_item.added", {"output_index": 0, "item": message}),
        ("output_text.delta", {**first, "delta": step.text}),
        ("output_item.done", {"output_index": 0, "item": said}),
    ]
    for at, call in enumerate(calls, 1):
        item = {"output_index": at, "item": {**_call(*call), "status": "completed"}}
        events += [("output_item.added", item), ("output_item.done", item)]
    events.append(("completed", {"response": {"id": own, "usage": USAGE}}))
    frames = [wire.frame({"type": f"response.{kind}", **fields}) for kind, fields in events]
    return [*frames[:3], HANG] if step.hangs else frames


def _call(call_id, name, arguments):
    """A tool such as apply_patch takes plain text."""
    call = {"id": call_id, "call_id": call_id, "name": name}
    if isinstance(arguments, str):
        return {**call, "type": "custom_tool_call", "input": arguments}
    return {**call, "type": "function_call", "arguments": json.dumps(arguments)}
