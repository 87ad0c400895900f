"""A Responses request in."""

from dataclasses import dataclass, replace

from toolcards.history.pairing import pair
from toolcards.jsontext import (
    Json,
    as_input,
    as_text,
    dumps,
    load_object,
    member,
    objects,
    string,
    without,
)
from toolcards.model.answers import decision_message
from toolcards.model.cards import Decision
from toolcards.model.messages import (
    Answer,
    AnyMessage,
    Attachment,
    Call,
    Change,
    Content,
    Message,
    Opaque,
    Result,
    Text,
)
from toolcards.model.request import Incoming, Request, RequestError, Settings, Tool, bad_request
from toolcards.protocols.attachments import attachment, data_url, split_data_url
from toolcards.protocols.fields import listed, model_in_body, required, wants_stream
from toolcards.protocols.responses import NAME, made
from toolcards.protocols.responses.items import media_type_of, reasoning_of, text_of

# The proxy serves these itself.
_NOT_FOR_UPSTREAM = ("previous_response_id", "background")
# The fields and items that stand for something which only the upstream has.
_UNTRANSLATABLE = ("conversation", "prompt", "context_management", "top_logprobs", "moderation")
_UNTRANSLATABLE_ITEMS = ("item_reference", "compaction", "compaction_trigger")
_ROLES = ("user", "assistant", "system", "developer")


@dataclass(kw_only=True)
class ResponsesRequest(Request):
    """With a `previous_response`, it has no messages until `load_after`."""

    incoming: Incoming
    previous_response: str
    background: bool
    # What it adds to the input of the responses before it.
    own_input: list[Json]


def load_request(incoming: Incoming) -> ResponsesRequest:
    body, sent = incoming.body, incoming.body.get("input")
    previous, background = string(body, "previous_response_id"), body.get("background") is True
    if background and body.get("store") is False:
        raise bad_request("A `background` response has to be stored, so leave out `store`.")
    if previous and body.get("conversation"):
        raise bad_request("Give `previous_response_id` or `conversation`, and not both.")
    said = [{"role": "user", "content": sent}] if isinstance(sent, str) else None
    own_input = said or [item for _, item in listed(body, "input")]
    if previous:
        request = Request(protocol=NAME, model=model_in_body(incoming), stream=False)
    else:
        request = _load(incoming, without(body, *_NOT_FOR_UPSTREAM) if background else None)
    return ResponsesRequest(
        **vars(request),
        incoming=incoming,
        previous_response=previous,
        background=background,
        own_input=own_input,
    )


def load_after(request: ResponsesRequest, earlier: list[Json], most_bytes: int) -> ResponsesRequest:
    """Each of `earlier` has the `input` that a response added, and that `response`."""
    items = [item for one in earlier for item in (*one["input"], *one["response"]["output"])]
    body = {
        **without(request.incoming.body, *_NOT_FOR_UPSTREAM),
        "input": items + request.own_input,
    }
    if len(dumps(body)) > most_bytes:
        message = f"With the responses before it, this is over limits.request_bytes ({most_bytes})."
        raise RequestError(413, "request_too_large", message)
    return replace(request, **vars(_load(request.incoming, body)))


def _load(incoming: Incoming, changed: Json | None) -> Request:
    body, conversation, repairs = changed or incoming.body, _Conversation(), list[Change]()
    if string(body, "instructions"):
        conversation.said.append(Message("system", [Text(body["instructions"])], synthetic=True))
    if isinstance(sent := body.get("input"), str):
        body_items = [("input", {"role": "user", "content": sent})]
    elif not ((body_items := listed(body, "input")) or body.get("prompt")):
        raise bad_request("`input` must be a string, or a list with at least one item.")
    for where, item in body_items:
        conversation.add(item, where)
    conversation.end_reply()
    tools = [(where, tool) for where, tool in listed(body, "tools") if not made.is_own_server(tool)]
    settings = _settings(body)
    settings.untranslatable += conversation.untranslatable
    settings.untranslatable += (
        string(tool, "type") or where for where, tool in tools if tool.get("type") != "function"
    )
    return Request(
        protocol=NAME,
        body=body,
        raw=None if changed else incoming.raw,
        model=model_in_body(incoming),
        stream=wants_stream(body),
        messages=pair(conversation.said, repairs),
        repairs=repairs,
        tools=[_tool(tool, where) for where, tool in tools],
        settings=settings,
        conversation=incoming.conversation(),
        user=incoming.user(settings.user),
    )


def _settings(body: Json) -> Settings:
    choice, shape = member(body, "tool_choice"), member(member(body, "text"), "format")
    allowed = [string(tool, "name") for tool in objects(choice.get("tools"))]
    extra = without(body, "input", "instructions", "tools")
    if shape.get("schema"):
        extra["response_format"] = {"json_schema": without(shape, "type")}
    return Settings(
        max_tokens=body.get("max_output_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        reasoning_effort=member(body, "reasoning").get("effort"),
        schema=shape.get("schema"),
        json_object=shape.get("type") == "json_object",
        tool_choice=string(body, "tool_choice") or string(choice, "mode"),
        required_tool=string(choice, "name"),
        allowed_tools=allowed if choice.get("type") == "allowed_tools" else None,
        parallel_calls=body.get("parallel_tool_calls") is not False,
        user=string(body, "user") or string(body, "safety_identifier"),
        needs_usage=True,
        untranslatable=[key for key in _UNTRANSLATABLE if body.get(key)],
        extra=extra,
    )


def _tool(tool: Json, where: str) -> Tool:
    if tool.get("type") != "function":
        return Tool(string(tool, "name") or string(tool, "type"), original=tool)
    name, description = required(tool, "name", where), string(tool, "description")
    return Tool(name, description, member(tool, "parameters"), tool, tool.get("strict") is True)


class _Conversation:
    """The items of one response follow each other, and together make one answer."""

    def __init__(self) -> None:
        self.said: list[AnyMessage | Result] = []
        self.untranslatable: list[str] = []
        self._answer: Answer | None = None
        self._cards: dict[str, Call] = {}
        # They wait for the results that were sent beside them.
        self._decisions: dict[str, Decision] = {}

    def add(self, item: Json, where: str) -> None:
        kind = string(item, "type") or ("message" if "role" in item else "item_reference")
        match kind:
            case "message":
                self._message(item, where)
            case "reasoning":
                self._reply().reasoning += reasoning_of(item)
            case "function_call":
                self._reply().parts.append(_call(item, where))
            case "function_call_output":
                self._answer, output = None, item.get("output")
                content = _content(item, "output", where) if isinstance(output, list) else None
                text = "" if output is None else as_text(output)
                self.said.append(Result(required(item, "call_id", where), content or text))
            case "mcp_approval_response" if made.card_id(item):
                self._decide(item, where)
            case "mcp_call" | "mcp_approval_request" if made.card_id(item):
                self._card(made.call_of(item))
            case _ if kind in _UNTRANSLATABLE_ITEMS:
                self.untranslatable.append(kind)
        # Any other item came from a Responses upstream, which gets it back as it is. Another
        # upstream gets the hosted calls among them from the store.

    def end_reply(self) -> None:
        self.said += (decision_message(word, card) for card, word in self._decisions.items())
        self._answer, self._decisions = None, {}

    def _reply(self) -> Answer:
        if self._answer is None:
            self.end_reply()
            self._answer = Answer([])
            self.said.append(self._answer)
        return self._answer

    def _message(self, item: Json, where: str) -> None:
        if (role := item.get("role")) not in _ROLES:
            raise bad_request(f"`{where}.role` must be user, assistant, system or developer.")
        if role != "assistant":
            self.end_reply()
            self.said.append(Message(role, _content(item, "content", where)))
            return
        parts = self._reply().parts
        text = string(item, "content") or text_of(item) or text_of(item, "refusal")
        if parts and isinstance(last := parts[-1], Text):
            last.text += text if made.is_made(item) else f"\n\n{text}"
        elif text:
            parts.append(Text(text))

    def _card(self, call: Call) -> None:
        """A call that was asked about comes several times, and stays where it came first."""
        if call.id not in self._cards:
            self._cards[call.id] = call
            self._reply().parts.append(call)
        elif call.result:
            self._cards[call.id].result = call.result
            self._reply()

    def _decide(self, item: Json, where: str) -> None:
        """No agent's protocol has a place for the `reason`."""
        if not isinstance(item.get("approve"), bool):
            raise bad_request(f"`{where}.approve` must be true or false.")
        if made.card_id(item) not in self._cards:
            raise bad_request(
                f"`{where}` answers a request that is not in `input`. Nothing was run."
            )
        self._answer = None
        self._decisions[made.card_id(item)] = "yes" if item["approve"] else "no"


def _call(item: Json, where: str) -> Call:
    arguments = string(item, "arguments")
    return Call(
        required(item, "call_id", where),
        required(item, "name", where),
        as_input(item.get("arguments")) or {},
        arguments="" if load_object(arguments) is None else arguments,
    )


def _content(holder: Json, key: str, where: str) -> list[Content]:
    if isinstance(content := holder.get(key), str):
        return [Text(content)]
    return [_part(part, place) for place, part in listed(holder, key, where)]


def _part(part: Json, where: str) -> Content:
    file_id, name = string(part, "file_id"), string(part, "filename")
    match part.get("type"):
        case "input_text" | "output_text" | "text":
            return Text(string(part, "text"))
        case "input_image":
            return Attachment("image", string(part, "image_url"), "", file_id, part)
        case "input_file" if file_id:
            return Attachment("file", "", name, file_id, part)
        case "input_file":
            return _file(
                string(part, "file_url") or required(part, "file_data", where), name, where
            )
        case "input_audio":
            audio = member(part, "input_audio")
            url = data_url(f"audio/{string(audio, 'format')}", string(audio, "data"))
            return Attachment("audio", url, original=part)
    return Opaque(part, as_text(part))


def _file(url: str, name: str, where: str) -> Content:
    media_type = media_type_of(name or url.partition("?")[0][-16:])
    if not url.startswith(("data:", "http://", "https://")):
        url = data_url(media_type, url)
    return attachment(url, (split_data_url(url) or (media_type,))[0], name, where)
