"""An AG-UI agent as an upstream."""

import re
from typing import Any

from toolcards.history.memory import hash_of
from toolcards.history.rebuild import History
from toolcards.jsontext import Json, as_text, dumps, member, objects, string, without
from toolcards.model.messages import SYSTEM_ROLES, Answer, AnyMessage, Message
from toolcards.model.request import Request
from toolcards.model.session import Session
from toolcards.protocols.ag_ui import NAME
from toolcards.protocols.ag_ui.decoder import AGNO, RunDecoder
from toolcards.protocols.ag_ui.dump import Messages
from toolcards.protocols.api import (
    JSON_BODY,
    NO_PARAMETERS,
    HttpApi,
    Outgoing,
    Probe,
    offered_tools,
    refuse_for_agent,
)
from toolcards.protocols.decoder import Decoder, DecoderOptions, Expected
from toolcards.protocols.interrupts import answer_value, decided, resume_value
from toolcards.protocols.recap import as_one_message
from toolcards.protocols.upstream import Upstream

_MARKS = re.compile(rb'"type": ?"(?:RUN_STARTED|RUN_ERROR|TEXT_MESSAGE_\w+|TOOL_CALL_\w+)"')
# No server takes this for a run, and each names the fields that it misses.
_NO_RUN = Outgoing("", b'{"messages": 0}', headers=JSON_BODY)


class RunApi(HttpApi):
    name = NAME
    url_is_endpoint = True
    tasks = "local"
    probe = Probe("an AG-UI agent", _NO_RUN, (400, 422), rb"thread_?[Ii]d", "/agui")

    def dump_request(
        self, request: Request, history: History, upstream: Upstream, session: Session
    ) -> Outgoing:
        refuse_for_agent(request, NAME)
        last = session.handle if session.origin == "continued" else {}
        thread = string(last, "thread") or session.new_uuid()
        interrupts, steps = objects(last.get("interrupts")), history.steps
        run = session.new_uuid("run", *history.decisions)
        is_agno = any(isinstance(s, Answer) and s.handle.get("server") == AGNO for s in steps)
        handle: Json = {"thread": thread, **({"server": AGNO} if is_agno else {})}
        if history.decisions:
            handle = without(last, "interrupts", "graph")
        elif interrupts:
            steps, handle = _before_answer(steps), {**handle, "open": last.get("open", [])}
        elif is_agno and not last:  # it reads only the last message, and its own record
            system = [s for s in steps if isinstance(s, Message) and s.role in SYSTEM_ROLES]
            steps = [*system, Message("user", as_one_message(steps))]
        spelled = Messages(thread, run, continued=bool(last))
        messages = spelled.dump(steps, handle.get("open", ()))
        handle.setdefault("prompts", spelled.new_ids)
        own = request.body if request.protocol == NAME else {}
        tools = [] if request.settings.tool_choice == "none" else offered_tools(request)
        body: Json = {
            "threadId": thread,
            "runId": run,
            "protocolVersion": "1.0",
            "state": own.get("state") or {},
            "messages": messages,
            "tools": [
                {
                    "name": t.name,
                    "description": t.description,
                    "parameters": t.schema or NO_PARAMETERS,
                }
                for t in tools
            ],
            "context": own.get("context") or [],
            # A command could answer an approval past the proxy's record of it.
            "forwardedProps": without(member(own, "forwardedProps"), "command"),
        }
        if last.get("graph") and interrupts:
            body["forwardedProps"]["command"] = {"resume": resume_value(interrupts, history)}
        elif interrupts:
            body["resume"] = [_resume(one, one is interrupts[0], history) for one in interrupts]
        else:
            messages += (_confirmation(*decision) for decision in history.decisions.items())
        expected = Expected(
            client_tools=frozenset(tool.name for tool in tools),
            earlier_messages=frozenset(message["id"] for message in messages[-2:]),
            handle=handle,
        )
        return Outgoing("", dumps(body), expected=expected)

    def decoder(self, options: DecoderOptions) -> Decoder:
        return RunDecoder(options)

    def recognises(self, reply: bytes) -> bool:
        return bool(_MARKS.search(reply))

    def dump_models_request(self) -> None:
        return None


def _before_answer(steps: list[AnyMessage]) -> list[AnyMessage]:
    """The message that answers a question goes as the run's `resume`."""
    answers = (at + 1 for at, step in enumerate(steps) if isinstance(step, Answer))
    return steps[: max(answers, default=0)]


def _confirmation(call_id: str, decision: str) -> Json:
    """Agno's way of answering."""
    accepted = as_text({"accepted": decision != "no"})
    return {
        "id": hash_of("answer", call_id),
        "role": "tool",
        "toolCallId": call_id,
        "content": accepted,
    }


def _resume(interrupt: Json, is_first: bool, history: History) -> Json:
    """Each needs an entry. The user's message answers only the first question."""
    payload: Any
    if "calls" in interrupt:
        payload = decided(interrupt, history.decisions)
    elif "call" in interrupt:
        payload = {"approved": history.decisions.get(interrupt["call"], "no") != "no"}
    elif is_first and not history.decisions:
        payload = _fitted(history.prompt, member(interrupt, "schema"))
    else:
        return {"interruptId": interrupt["id"], "status": "cancelled"}
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}


def _fitted(text: str, schema: Json) -> Any:
    """A typed answer in the shape that was asked for, if that is one value."""
    value, fields = answer_value(text), member(schema, "properties")
    if not isinstance(value, str):
        return value
    if len(fields) == 1:
        return {key: _fitted(text, member(fields, key)) for key in fields}
    word = text.strip().rstrip(".").lower()
    if schema.get("type") == "boolean":
        return word in ("yes", "true")
    is_number = schema.get("type") in ("integer", "number") and re.fullmatch(
        r"-?\d{1,18}(\.\d+)?", word
    )
    return (float if "." in word else int)(word) if is_number else text
