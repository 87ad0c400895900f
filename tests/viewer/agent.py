"""An AG-UI agent that asks to run each command of a message such as `run ls; pwd`."""

import json

from tests.support import wire

UPSTREAM = {"api": "ag-ui", "models": ["m", "other"]}


def respond(seen):
    run = seen.body
    number, outcome = run["runId"], {}
    events, said = [], run["messages"][-1].get("content")
    if "resume" in run:
        allowed = [one["interruptId"] for one in run["resume"] if one["payload"]["approved"]]
        events += [_event("TOOL_CALL_RESULT", toolCallId=one, content="Ran") for one in allowed]
        events.append(_say(number, "Resumed."))
    elif said.startswith("run "):
        commands = {f"{number}-{at}": one for at, one in enumerate(said[4:].split("; "))}
        events.append(_say(number, "May I?"))
        for call, command in commands.items():
            arguments = json.dumps({"command": command})
            events += [
                _event("TOOL_CALL_START", toolCallId=call, toolCallName="Bash"),
                _event("TOOL_CALL_ARGS", toolCallId=call, delta=arguments),
                _event("TOOL_CALL_END", toolCallId=call),
            ]
        asked = [{"id": call, "reason": "tool_call", "toolCallId": call} for call in commands]
        outcome = {"outcome": {"type": "interrupt", "interrupts": asked}}
    else:
        events.append(_say(number, "OK"))
    return [_event("RUN_STARTED"), *events, _event("RUN_FINISHED", **outcome)]


def _event(kind, **fields):
    return wire.frame({"type": kind, **fields})


def _say(message_id, text):
    return _event("TEXT_MESSAGE_CHUNK", messageId=message_id, delta=text)


def answers(backend):
    """For each run that the agent resumed, whether each of its calls was allowed."""
    resumed = [seen.body["resume"] for seen in backend.requests if "resume" in seen.body]
    return [[one["payload"]["approved"] for one in run] for run in resumed]


def prompts(backend):
    return [message["content"] for message in backend.messages if message["role"] == "user"]


def threads(backend):
    return {seen.body["threadId"] for seen in backend.requests}
