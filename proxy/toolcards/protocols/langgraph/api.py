"""A LangGraph server as an upstream. Each session is a thread of its own."""

import re
from functools import partial
from urllib.parse import quote

from toolcards.history.rebuild import History
from toolcards.jsontext import Json, dumps, load_object, loads, member, objects, string
from toolcards.model.caller import Caller
from toolcards.model.cards import INTERRUPTED
from toolcards.model.messages import (
    SYSTEM_ROLES,
    Answer,
    AnyMessage,
    Attachment,
    Content,
    Message,
    plain_text,
)
from toolcards.model.request import Request, bad_request
from toolcards.model.session import Session
from toolcards.protocols.answers import is_yes
from toolcards.protocols.api import JSON_BODY, HttpApi, Outgoing, Probe, refuse_for_agent
from toolcards.protocols.attachments import split_data_url
from toolcards.protocols.decoder import Decoder, DecoderOptions, Expected
from toolcards.protocols.interrupts import is_answered, resume_value
from toolcards.protocols.langgraph import NAME
from toolcards.protocols.langgraph.decoder import GraphDecoder
from toolcards.protocols.recap import instructions
from toolcards.protocols.upstream import Upstream

_MARKS = re.compile(rb"^event: ?(?:metadata|updates|messages)\b", re.MULTILINE)
_MOST_ASSISTANTS = 1000


class GraphApi(HttpApi):
    name = NAME
    has_memory = resumes_alone = True
    tasks = "local"
    probe = Probe("LangGraph", Outgoing("info", method="GET"), (200,), rb'"langgraph_\w+"', "")

    def dump_request(
        self, request: Request, history: History, upstream: Upstream, session: Session
    ) -> Outgoing:
        refuse_for_agent(request, NAME)
        handle, system = session.handle, instructions(history.steps)
        run = partial(_run, request.model, bool(system))
        thread, interrupts = string(handle, "thread"), objects(handle.get("interrupts"))
        resumed: Json = {key: handle[key] for key in ("open", "paused", "seen") if key in handle}
        continued, cut = session.origin == "continued", handle.get("cut")
        if thread and continued and is_answered(interrupts, history):
            if interrupts[0]["id"] is not None:
                return run(thread, resumed, command={"resume": resume_value(interrupts, history)})
            # A breakpoint takes no answer. Any message but a yes is new input, and drops the rest.
            if is_yes(history.prompt):
                return run(thread, resumed, input=None)
            interrupts, cut = [], True

        def whole() -> Outgoing:
            messages = _messages(system, history.steps)
            return run(session.new_uuid(), {}, input=messages, if_not_exists="create")

        # A system message can be replaced in a thread, but neither put first nor taken out.
        if not thread or interrupts or bool(system) != bool(handle.get("system")):
            return whole()
        new = _messages(system, history.new_steps())

        def after_cut(state: bytes) -> Outgoing:
            return run(thread, {}, input={"messages": _missing_results(state) + new["messages"]})

        if continued and cut:
            return Outgoing(f"threads/{quote(thread, safe='')}/state", method="GET", then=after_cut)
        if continued:
            return run(thread, {}, input=new)

        def find_checkpoint(copied: bytes) -> Outgoing:
            if not (copy := string(load_object(copied) or {}, "thread_id")):
                return whole()
            last = dumps({"limit": 1, "metadata": {"run_id": handle.get("run")}})
            route = f"threads/{quote(copy, safe='')}/history"
            return Outgoing(route, last, headers={**JSON_BODY}, then=partial(run_from, copy))

        def run_from(copy: str, states: bytes) -> Outgoing:
            found = [string(member(one, "checkpoint"), "checkpoint_id") for one in _listed(states)]
            if not any(found):
                return whole()
            return run(copy, {}, input=new, checkpoint={"checkpoint_id": found[0]})

        # A branch keeps the rest of the graph's state, in a copy that goes on from that reply.
        return Outgoing(f"threads/{quote(thread, safe='')}/copy", then=find_checkpoint)

    def needs_only_new(self, request: Request, handle: Json, history: History) -> bool:
        same_system = bool(instructions(history.steps)) == bool(handle.get("system"))
        return bool(handle.get("thread")) and same_system and not handle.get("interrupts")

    def decoder(self, options: DecoderOptions) -> Decoder:
        return GraphDecoder(options)

    def recognises(self, reply: bytes) -> bool:
        return bool(_MARKS.search(reply))

    def key_headers(self, caller: Caller, held_key: str) -> dict[str, str]:
        """The hosted service reads `x-api-key`, and a server's own check mostly a bearer token."""
        key = held_key or caller.key
        return {"x-api-key": key, "authorization": f"Bearer {key}"} if key else {}

    def lost_session(self, status: int, body: bytes) -> bool:
        return status == 404

    def dump_models_request(self) -> Outgoing:
        body = dumps({"limit": _MOST_ASSISTANTS})
        return Outgoing("assistants/search", body, headers={**JSON_BODY})

    def load_models(self, body: bytes) -> list[Json] | None:
        """A graph's default assistant goes by the graph's name, and any other by its id."""
        if not body.lstrip().startswith(b"["):
            return None
        models = []
        for one in _listed(body):
            is_default = member(one, "metadata").get("created_by") == "system"
            model = string(one, "graph_id" if is_default else "assistant_id")
            models.append({"id": model, "name": string(one, "name") or model})
        return sorted(models, key=lambda model: model["name"])


def _listed(body: bytes) -> list[Json]:
    try:
        return objects(loads(body))
    except ValueError:
        return []


def _missing_results(state: bytes) -> list[Json]:
    """Without these, a model refuses every later turn of the thread."""
    messages = objects(member(load_object(state) or {}, "values").get("messages"))
    answered = {string(message, "tool_call_id") for message in messages}
    calls = (string(call, "id") for one in messages for call in objects(one.get("tool_calls")))
    return [
        {"role": "tool", "tool_call_id": call_id, "content": INTERRUPTED, "status": "error"}
        for call_id in calls
        if call_id not in answered
    ]


def _run(assistant: str, has_system: bool, thread: str, known: Json, **fields: object) -> Outgoing:
    body = {
        "assistant_id": assistant,
        "stream_mode": ["messages-tuple", "updates"],
        "stream_subgraphs": True,
        "on_disconnect": "cancel",
        "if_not_exists": "reject",
        **fields,
    }
    expected = Expected(handle={**known, "thread": thread, "system": has_system})
    return Outgoing(f"threads/{quote(thread, safe='')}/runs/stream", dumps(body), expected=expected)


def _messages(system: str, steps: list[AnyMessage]) -> Json:
    messages: list[Json] = []
    if system:
        messages.append({"role": "system", "content": system, "id": "toolcards-instructions"})
    for step in steps:
        if isinstance(step, Answer):
            messages += _answer(step)
        elif step.role not in SYSTEM_ROLES:
            messages.append({"role": "user", "content": _content(step)})
    return {"messages": messages}


def _answer(step: Answer) -> list[Json]:
    calls = [{"id": call.id, "name": call.name, "args": call.input} for call in step.calls]
    results = [
        {
            "role": "tool",
            "tool_call_id": call.id,
            "name": call.name,
            "content": call.result.text,
            "status": "error" if call.result.failed else "success",
        }
        for call in step.calls
        if call.result
    ]
    said = {"role": "assistant", "content": step.text, "tool_calls": calls}
    return [said, *results] if calls or step.text.strip() else []


def _content(message: Message) -> str | list[Json]:
    blocks = list(map(_block, message.parts))
    if all(block["type"] == "text" for block in blocks):
        return "\n\n".join(block["text"] for block in blocks)
    return blocks


def _block(part: Content) -> Json:
    if not isinstance(part, Attachment):
        return {"type": "text", "text": plain_text(part)}
    if not part.url:
        raise bad_request(f"A LangGraph upstream needs this {part.kind}'s data or URL.")
    if part.kind == "image":  # every model integration takes this older form
        return {"type": "image_url", "image_url": {"url": part.url}}
    named = {"type": part.kind, **({"filename": part.name} if part.name else {})}
    encoded = split_data_url(part.url)
    return {
        **named,
        **({"mime_type": encoded[0], "base64": encoded[1]} if encoded else {"url": part.url}),
    }
