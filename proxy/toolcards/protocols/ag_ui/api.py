"""An AG-UI agent as an upstream."""

import re
from typing import Any

from toolcards.history.memory import hash_of
from toolcards.history.rebuild import History
from toolcards.jsontext import Json, as_text, dumps, member, objects, string, without
from toolcards.model.cards import REFUSED
from toolcards.model.messages import SYSTEM_ROLES, Answer, AnyMessage, Message
from toolcards.model.request import Request
from toolcards.model.session import Session
from toolcards.protocols.ag_ui import NAME
from toolcards.protocols.ag_ui.decoder import RunDecoder
from toolcards.protocols.ag_ui.dump import Messages
from toolcards.protocols.ag_ui.servers import ADK_ASKS, AGNO, MICROSOFT_ASKS
from toolcards.protocols.answers import fitted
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
from toolcards.protocols.interrupts import allows, decided, is_answered, resume_value
from toolcards.protocols.recap import as_one_message
from toolcards.protocols.upstream import Upstream

_AGAIN = "Not run yet. The user has now allowed this call. Make it again, with the same arguments."
_MARKS = re.compile(rb'"type": ?"(?:RUN_STARTED|RUN_ERROR|TEXT_MESSAGE_\w+|TOOL_CALL_\w+)"')
# No server takes this for a run, and each names the fields that are wrong. Any other server
# names the thread only where it quotes the request.
_NO_RUN = Outgoing("", b'{"messages": 0, "threadId": 0}', headers=JSON_BODY)
_NAMES_THREAD = rb"""thread_?[Ii]d(?!\\?["']: ?0)"""


class RunApi(HttpApi):
    name = NAME
    url_is_endpoint = True
    tasks = "local"
    probe = Probe("an AG-UI agent", _NO_RUN, (400, 422), _NAMES_THREAD, "/agui")

    def dump_request(
        self, request: Request, history: History, upstream: Upstream, session: Session
    ) -> Outgoing:
        refuse_for_agent(request, NAME)
        last = session.handle if session.origin == "continued" else {}
        interrupts, steps = objects(last.get("interrupts")), history.steps
        if interrupts and not is_answered(interrupts, history):
            last, interrupts = {}, []  # that thread takes nothing but the answer
        is_mixed = len({allows(history.decisions, one) for one in history.decisions}) > 1
        # Microsoft's adapter never ends a pause with both a yes and a no. It asks again for ever.
        if starts_over := is_mixed and last.get("asks_with") == MICROSOFT_ASKS:
            last, interrupts = {"input": last["input"]}, []
        thread = string(last, "thread") or session.new_uuid()
        run = session.new_uuid("run", *history.decisions)
        is_agno = any(isinstance(s, Answer) and s.handle.get("server") == AGNO for s in steps)
        handle: Json = {"thread": thread, **({"server": AGNO} if is_agno else {})}
        if history.decisions:
            handle = {"thread": thread, **without(last, "interrupts", "graph")}
        elif interrupts:
            steps = _before_answer(steps)
            handle |= {key: last[key] for key in ("open", "paused") if key in last}
        elif is_agno and not last:  # it reads only the last message, and its own record
            system = [s for s in steps if isinstance(s, Message) and s.role in SYSTEM_ROLES]
            steps = [*system, Message("user", as_one_message(steps))]
        spelled = Messages(thread, run, continued=bool(last))
        messages = spelled.dump(steps, set(handle.get("open", ())))
        handle.setdefault("prompts", spelled.new_ids)
        # Only a turn that has paused leaves this. Its answer may come with no client's request.
        paused = member(last, "input")
        kept = (
            paused if history.decisions else without(paused, "tools", "context", "forwardedProps")
        )
        handle["input"] = _input(request) | kept
        body: Json = {
            "threadId": thread,
            "runId": run,
            "protocolVersion": "1.0",
            "messages": messages,
            **handle["input"],
        }
        if starts_over:
            _put_answers_as_results(messages, history)
        elif last.get("graph") and interrupts:
            command = {"resume": resume_value(interrupts, history)}
            body["forwardedProps"] = {**body["forwardedProps"], "command": command}
        elif interrupts:
            body["resume"] = [_resume(one, one is interrupts[0], history) for one in interrupts]
            if last.get("asks_with") == ADK_ASKS:
                _add_asking_calls(messages, interrupts)
        else:
            messages += (_confirmation(call_id, history) for call_id in history.decisions)
        expected = Expected(
            client_tools=frozenset(tool["name"] for tool in body["tools"]),
            earlier_messages=frozenset(message["id"] for message in messages),
            handle=handle,
        )
        return Outgoing("", dumps(body), expected=expected, loses_calls=starts_over)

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


def _put_answers_as_results(messages: list[Json], history: History) -> None:
    for message in messages:
        if (call_id := message.get("toolCallId")) in history.decisions:
            message["content"] = _AGAIN if allows(history.decisions, call_id) else REFUSED
            message.pop("error", None)


def _add_asking_calls(messages: list[Json], interrupts: list[Json]) -> None:
    """ADK takes several answers together only if it finds their calls in one message."""
    function = {"name": ADK_ASKS, "arguments": "{}"}
    calls = [{"id": one["id"], "type": "function", "function": function} for one in interrupts]
    if len(calls) > 1:
        messages.append(
            {"id": hash_of("asks", calls[0]["id"]), "role": "assistant", "toolCalls": calls}
        )


def _input(request: Request) -> Json:
    own = request.body if request.protocol == NAME else {}
    tools = [] if request.settings.tool_choice == "none" else offered_tools(request)
    return {
        "state": own.get("state") or {},
        "tools": [
            {"name": t.name, "description": t.description, "parameters": t.schema or NO_PARAMETERS}
            for t in tools
        ],
        "context": own.get("context") or [],
        # A command could answer an approval past the proxy's record of it.
        "forwardedProps": without(member(own, "forwardedProps"), "command"),
    }


def _confirmation(call_id: str, history: History) -> Json:
    """Agno's way of answering."""
    return {
        "id": hash_of("answer", call_id),
        "role": "tool",
        "toolCallId": call_id,
        "content": as_text({"accepted": allows(history.decisions, call_id)}),
    }


def _resume(interrupt: Json, is_first: bool, history: History) -> Json:
    """Each needs an entry. The user's message answers only the first question."""
    payload: Any
    schema = member(interrupt, "schema")
    if "calls" in interrupt:
        payload = decided(interrupt, history.decisions)
    elif "call" in interrupt:
        allowed = allows(history.decisions, interrupt["call"])
        is_usual = not schema or "approved" in member(schema, "properties")
        payload = {"approved": allowed} if is_usual else fitted("yes" if allowed else "no", schema)
    elif is_first and not history.decisions:
        payload = fitted(history.prompt, schema)
    else:
        return {"interruptId": interrupt["id"], "status": "cancelled"}
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}
