"""The Gemini wire of the scripted model."""

import json

USAGE = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}


def as_chat(body):
    """A request in the form of chat completions, which the scripts and the tests read."""
    messages = []
    for content in body["contents"]:
        role, parts = "assistant" if content["role"] == "model" else "user", content["parts"]
        for result in (part["functionResponse"] for part in parts if "functionResponse" in part):
            messages.append({"role": "tool", "content": json.dumps(result["response"])})
        said = [{"type": "text", "text": part["text"]} for part in parts if "text" in part]
        said += [{"type": "image"} for part in parts if "inlineData" in part]
        calls = [{"function": part["functionCall"]} for part in parts if "functionCall" in part]
        if said or calls:
            messages.append({"role": role, "content": said, "tool_calls": calls})
    return {"messages": messages, "tools": body.get("tools")}


def response(step, calls):
    parts = [{"text": step.reasoning, "thought": True}] if step.reasoning else []
    parts.append({"text": step.text})
    parts += [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in calls]
    ending = {} if step.hangs else {"finishReason": "STOP"}
    candidate = {"content": {"role": "model", "parts": parts}, **ending}
    return {"candidates": [candidate], "usageMetadata": USAGE}
