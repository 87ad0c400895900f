"""One conversation in every view, and what each client makes of the reply.

Conversations are written as chat messages. The official SDKs read all but the app views.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import uuid4

import anthropic
import httpx
import openai

from toolcards.jsontext import load_object
from toolcards.model.cards import is_card_id

CHAT_VIEWS = ("cards", "markdown", "tags", "librechat", "openwebui")
APP_VIEWS = ("ai-sdk", "ag-ui")
_RELAY = {"name": "tool_mcp_toolcards", "description": "Toolcards relay", "parameters": {}}
_SCHEMA = {"type": "object", "properties": {}}
_FINISH_OF_STOP = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}


class Way(NamedTuple):
    view: str
    stream: bool

    def __repr__(self):
        return self.view if self.stream else f"{self.view} (whole)"

    @property
    def api(self):
        return "openai" if self.view in CHAT_VIEWS else self.view


WAYS = [
    *(
        Way(view, stream)
        for view in (*CHAT_VIEWS, "anthropic", "responses")
        for stream in (True, False)
    ),
    *(Way(view, True) for view in APP_VIEWS),
]


def ways(*apis, stream=None):
    return [w for w in WAYS if (w.api in apis or not apis) and stream in (None, w.stream)]


@dataclass
class Reading:
    """`finish` is in the words of chat completions. AG-UI has none."""

    status: int = 200
    headers: dict = field(default_factory=dict)
    text: str = ""
    reasoning: str = ""
    # What the client would run, as (name, input), and the ids that it has for those calls.
    calls: list = field(default_factory=list)
    call_ids: list = field(default_factory=list)
    # The names of the calls that the backend ran, where the view has them apart from its text.
    cards: list = field(default_factory=list)
    sources: list = field(default_factory=list)
    usage: tuple | None = None
    finish: str | None = None
    error: object = None
    # The completion or the message, where the SDK gives one.
    document: dict | None = None

    def add_call(self, call_id, name, arguments):
        if is_card_id(call_id or ""):
            self.cards.append(name)
        else:
            self.calls.append((name, arguments))
            self.call_ids.append(call_id)


def request_for(way, messages, tools=(), model="m", **settings):
    """The path and the body that this view's client sends. `tools` are names."""
    if way.api == "openai":
        functions = [{"name": name, "parameters": _SCHEMA} for name in tools]
        functions += [_RELAY] * (way.view == "librechat")
        body = {"model": model, "messages": messages, "stream": way.stream, **settings}
        if functions:
            body["tools"] = [{"type": "function", "function": one} for one in functions]
        return f"/{way.view}/v1/chat/completions", body
    if way.view == "anthropic":
        body = {"model": model, "max_tokens": 99, "stream": way.stream, **settings}
        if tools:
            body["tools"] = [{"name": name, "input_schema": _SCHEMA} for name in tools]
        return "/v1/messages", {**body, "messages": list(map(_as_blocks, messages))}
    if way.view == "responses":
        if "max_tokens" in settings:
            settings["max_output_tokens"] = settings.pop("max_tokens")
        items = [item for message in messages for item in _as_items(message)]
        body = {"model": model, "input": items, "stream": way.stream, **settings}
        if tools:
            body["tools"] = [{"type": "function", "name": n, "parameters": _SCHEMA} for n in tools]
        return "/responses/v1/responses", body
    if way.view == "ai-sdk":
        declared = {name: {"inputSchema": _SCHEMA} for name in tools}
        body = {"messages": _as_ui_messages(messages), "tools": declared, **settings}
        return f"/ai-sdk/chat?model={model}", body
    declared = [{"name": name, "parameters": _SCHEMA} for name in tools]
    body = {"messages": list(map(_as_ag_ui, messages)), "tools": declared}
    return f"/ag-ui?model={model}", {**body, "forwardedProps": settings}


def _calls(message):
    for call in message.get("tool_calls", ()):
        yield call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])


def _as_blocks(message):
    if message["role"] == "tool":
        result = {"tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [{"type": "tool_result", **result}]}
    if "tool_calls" not in message:
        return message
    text = [{"type": "text", "text": message["content"]}] if message["content"] else []
    calls = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in _calls(message)]
    return {"role": "assistant", "content": text + calls}


def _as_items(message):
    if message["role"] == "tool":
        result = {"call_id": message["tool_call_id"], "output": message["content"]}
        yield {"type": "function_call_output", **result}
    elif message["content"] or "tool_calls" not in message:
        yield {"role": message["role"], "content": message["content"]}
    for call in message.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _as_ui_messages(messages):
    results = {m["tool_call_id"]: m["content"] for m in messages if m["role"] == "tool"}

    def parts(message):
        yield {"type": "text", "text": message["content"] or ""}
        for call_id, name, arguments in _calls(message):
            outcome = {"state": "output-available", "output": results[call_id]}
            yield {"type": f"tool-{name}", "toolCallId": call_id, "input": arguments, **outcome}

    return [{"role": m["role"], "parts": list(parts(m))} for m in messages if m["role"] != "tool"]


def _as_ag_ui(message):
    names = {"tool_calls": "toolCalls", "tool_call_id": "toolCallId"}
    return {names.get(key, key): value for key, value in message.items()}


class Clients:
    """A client of each view of the server at `url`. No SDK retries."""

    def __init__(self, url, key="key"):
        plain = {"trust_env": False, "verify": False}
        self._http = httpx.AsyncClient(base_url=url, timeout=60, **plain)
        self._key = {"authorization": f"Bearer {key}"}
        shared = {"base_url": url, "api_key": key, "max_retries": 0}
        self._openai = openai.AsyncOpenAI(
            http_client=openai.DefaultAsyncHttpxClient(**plain), **shared
        )
        self._anthropic = anthropic.AsyncAnthropic(
            http_client=anthropic.DefaultAsyncHttpxClient(**plain), **shared
        )

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._http.aclose()
        await self._openai.close()
        await self._anthropic.close()

    async def ask(self, way, messages="Hi", tools=(), headers=None, **settings):
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        # LibreChat's view takes a request that repeats a message's id for a retry.
        headers = {"x-message-id": uuid4().hex, **(headers or {})}
        return await self.send(way, *request_for(way, messages, tools, **settings), headers)

    async def send(self, way, path, body, headers=None):
        reading = Reading()
        readers = {"openai": self._chat, "anthropic": self._messages, "responses": self._responses}
        read = readers.get(way.api, self._app)
        try:
            await read(reading, path, body, headers or {})
        except (openai.APIError, anthropic.APIError) as error:
            reading.status = getattr(error, "status_code", 200)
            reading.error = error.body or error.message
            if response := getattr(error, "response", None):
                reading.headers = dict(response.headers)
        if isinstance(reading.error, dict):
            reading.error = reading.error.get("error", reading.error)
        return reading

    async def _chat(self, reading, path, body, headers):
        base = self._http.base_url.join(path.removesuffix("/chat/completions"))
        create = self._openai.with_options(base_url=str(base)).chat.completions.with_raw_response
        response = await create.create(
            model=body["model"],
            messages=[],
            stream=body["stream"],
            extra_body=body,
            extra_headers=headers,
        )
        reading.headers, calls = dict(response.headers), {}
        if body["stream"]:
            async with response.parse() as stream:
                async for chunk in stream:
                    _read_chunk(reading, chunk.to_dict(warnings=False), calls)
        else:
            reading.document = response.parse().to_dict(warnings=False)
            _read_chunk(reading, reading.document, calls)
        for call_id, name, arguments in calls.values():
            try:
                arguments = json.loads(arguments or "{}")
            except ValueError:
                continue  # no client can run it
            reading.add_call(call_id, name, arguments)

    async def _messages(self, reading, path, body, headers):
        api = self._anthropic.beta.messages
        given = {"model": body["model"], "max_tokens": 99, "messages": []}
        given.update(extra_body=body, extra_headers=headers)
        if body["stream"]:
            async with api.stream(**given) as stream:
                reading.headers = dict(stream.response.headers)
                message = await stream.get_final_message()
        else:
            response = await api.with_raw_response.create(**given)
            reading.headers, message = dict(response.headers), await response.parse()
        reading.document = message.to_dict(mode="json", warnings=False)
        _read_message(reading, reading.document)

    async def _responses(self, reading, path, body, headers):
        base = self._http.base_url.join(path.removesuffix("/responses"))
        api = self._openai.with_options(base_url=str(base)).responses
        given = {"model": body["model"], "input": [], "extra_body": body, "extra_headers": headers}
        if body["stream"]:
            async with api.stream(**given) as stream:
                reading.headers = dict(stream._response.headers)
                async for event in stream:
                    if event.type in ("response.output_text.delta", "response.refusal.delta"):
                        reading.text += event.delta
            response = event.response
        else:
            raw = await api.with_raw_response.create(**given)
            reading.headers, response = dict(raw.headers), raw.parse()
        streamed, reading.text = reading.text, ""
        reading.document = response.to_dict(warnings=False)
        _read_response(reading, reading.document)
        assert streamed == reading.text or not body["stream"]

    async def _app(self, reading, path, body, headers):
        response = await self._http.post(path, json=body, headers={**self._key, **headers})
        reading.status, reading.headers = response.status_code, dict(response.headers)
        if response.is_error:
            reading.error = load_object(response.content) or response.text
            return
        lines = response.content.split(b"\n")
        events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
        (_read_ui_stream if path.startswith("/ai-sdk") else _read_run)(reading, events)


def _read_chunk(reading, chunk, calls):
    if usage := chunk.get("usage"):
        reading.usage = usage.get("prompt_tokens"), usage.get("completion_tokens")
    reading.sources += [url for url in chunk.get("citations") or () if url not in reading.sources]
    cards = chunk.get("tool_cards") or filter(None, [chunk.get("tool_card")])
    for card in cards:
        calls[card["id"]] = card["id"], card["name"], "{}"
    if (item := chunk.get("item", {})).get("type") == "function_call":
        calls[item["call_id"]] = item["call_id"], item["name"], "{}"
    for choice in chunk.get("choices") or ():
        reading.finish = choice.get("finish_reason") or reading.finish
        delta = choice.get("delta") or choice.get("message") or {}
        _read_delta(reading, delta)
        for position, call in enumerate(delta.get("tool_calls") or ()):
            index = call.get("index", position) if "delta" in choice else position
            call_id, name, arguments = calls.get(index, ("", "", ""))
            function = call.get("function") or {}
            calls[index] = (
                call_id or call.get("id"),
                name + (function.get("name") or ""),
                arguments + (function.get("arguments") or ""),
            )


def _read_delta(reading, delta):
    content = delta.get("content") or ""
    for part in [{"text": content}] if isinstance(content, str) else content:
        reading.text += part.get("text", "")
        reading.reasoning += "".join(one["text"] for one in part.get("thinking", ()))
    reading.text += delta.get("refusal") or ""
    details = delta.get("reasoning_details") or ()
    detailed = "".join(one.get("text") or one.get("summary") or "" for one in details)
    reading.reasoning += delta.get("reasoning_content") or delta.get("reasoning") or detailed
    cited = (one.get("url_citation") for one in delta.get("annotations") or ())
    reading.sources += [one["url"] for one in cited if one]


def _read_message(reading, message):
    usage = message["usage"]
    kinds = ("input", "cache_creation_input", "cache_read_input")
    reading.usage = sum(usage.get(f"{kind}_tokens") or 0 for kind in kinds), usage["output_tokens"]
    reading.finish = _FINISH_OF_STOP.get(message.get("stop_reason"), message.get("stop_reason"))
    made = set()
    for block in message["content"]:
        reading.text += block.get("text") or ""
        reading.reasoning += block.get("thinking") or ""
        reading.sources += [one["url"] for one in block.get("citations") or () if one.get("url")]
        if block["type"] == "tool_use":
            reading.add_call(block["id"], block["name"], block["input"])
        elif block["type"].endswith("tool_use"):
            reading.cards.append(block["name"])
            made.add(block["id"])
        elif block["type"].endswith("_tool_result") and block["tool_use_id"] not in made:
            reading.cards.append(block["type"].removesuffix("_tool_result"))
    reading.text += (message.get("stop_details") or {}).get("explanation") or ""


def _read_response(reading, response):
    if usage := response.get("usage"):
        reading.usage = usage["input_tokens"], usage["output_tokens"]
    cut = (response.get("incomplete_details") or {}).get("reason")
    for item in response["output"]:
        kind, parts = item["type"], [*(item.get("summary") or ()), *(item.get("content") or ())]
        text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        if kind == "message":
            reading.text += text
            cited = (one for part in parts for one in part.get("annotations") or ())
            reading.sources += [one["url"] for one in cited if one.get("url")]
        elif kind == "reasoning":
            reading.reasoning += text
        elif kind == "function_call" and not cut:
            with suppress(ValueError):  # no client can run it
                reading.add_call(
                    item["call_id"], item["name"], json.loads(item["arguments"] or "{}")
                )
        elif kind.endswith(("_call", "_approval_request")) and kind != "function_call":
            reading.cards.append(item.get("name") or kind.removesuffix("_call"))
    ending = "tool_calls" if reading.calls else "stop"
    reading.finish = {"max_output_tokens": "length"}.get(cut, cut) or ending


def _read_ui_stream(reading, events):
    calls = {}
    for event in events:
        match event["type"]:
            case "text-delta":
                reading.text += event["delta"]
            case "reasoning-delta":
                reading.reasoning += event["delta"]
            case "source-url":
                reading.sources.append(event["url"])
            case "tool-input-available":
                calls[event["toolCallId"]] = event["toolName"], event["input"]
            case "finish":
                reading.finish = event["finishReason"].replace("-", "_")
                if usage := event.get("messageMetadata", {}).get("usage"):
                    reading.usage = usage["inputTokens"], usage["outputTokens"]
            case "error":
                reading.error = {"message": event["errorText"]}
    for call_id, call in calls.items():
        reading.add_call(call_id, *call)


def _read_run(reading, events):
    calls = {}
    for event in events:
        match event["type"]:
            case "TEXT_MESSAGE_CONTENT":
                reading.text += event["delta"]
            case "REASONING_MESSAGE_CONTENT":
                reading.reasoning += event["delta"]
            case "CUSTOM" if event["name"] == "source":
                reading.sources.append(event["value"]["url"])
            case "TOOL_CALL_START":
                calls[event["toolCallId"]] = [event["toolCallName"], ""]
            case "TOOL_CALL_ARGS":
                calls[event["toolCallId"]][1] += event["delta"]
            case "RUN_FINISHED":
                for usage in event.get("usage", ()):
                    reading.usage = usage.get("inputTokens"), usage.get("outputTokens")
            case "RUN_ERROR":
                reading.error = event
    for call_id, (name, arguments) in calls.items():
        reading.add_call(call_id, name, json.loads(arguments))
