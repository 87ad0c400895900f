"""What the OpenAI SDK reads from a backend of the Responses API."""

import json

import openai

from tests.fidelity.views import Reading

_FINISH = {"max_output_tokens": "length", "content_filter": "content_filter"}


async def read(url, *, stream):
    http, reading = openai.DefaultAsyncHttpxClient(trust_env=False, verify=False), Reading()
    async with openai.AsyncOpenAI(base_url=url, api_key="key", http_client=http) as client:
        try:
            reply = await client.responses.create(model="m", input="Hi", stream=stream)
            if stream:
                response = _last([event.to_dict(warnings=False) async for event in reply], reading)
            else:
                response = reply.to_dict(warnings=False)
        except openai.APIError as error:
            return Reading(error=error.body)
    reading.error = response.get("error")
    if usage := response.get("usage"):
        reading.usage = usage["input_tokens"], usage["output_tokens"]
    for item in response.get("output") or ():
        _read_item(reading, item, with_text=not stream)
    cut = (response.get("incomplete_details") or {}).get("reason")
    reading.finish = reading.finish or _FINISH.get(cut, "stop")
    return reading


def _last(events, reading):
    """The final response. A stream's text is that of its deltas, and any end that they lack."""
    part = ""
    for event in events:
        if event["type"] in ("response.output_text.delta", "response.refusal.delta"):
            reading.text += event["delta"]
            part += event["delta"]
        elif event["type"] == "response.output_text.done":
            reading.text += event["text"][len(part) :] if event["text"].startswith(part) else ""
            part = ""
        elif "reasoning" in event["type"] and event["type"].endswith("text.delta"):
            reading.reasoning += event["delta"]
    return next(event["response"] for event in reversed(events) if "response" in event)


def _read_item(reading, item, *, with_text):
    kind, parts = item["type"], [*(item.get("summary") or ()), *(item.get("content") or ())]
    text = "".join(part.get("text") or part.get("refusal") or "" for part in parts) * with_text
    if kind == "message":
        reading.text += text
        cited = (one for part in parts for one in part.get("annotations") or ())
        reading.sources += [one["url"] for one in cited if one.get("url")]
    elif kind == "reasoning":
        reading.reasoning += text
    elif kind == "function_call":
        reading.add_call(item["call_id"], item["name"], json.loads(item["arguments"] or "{}"))
    elif kind.endswith(("_call", "_approval_request")):
        reading.finish = reading.finish or ("approval" if kind.endswith("request") else None)
        reading.cards.append(item.get("name") or kind.removesuffix("_call"))
