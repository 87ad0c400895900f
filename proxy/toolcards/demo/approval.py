"""A scripted AG-UI agent that asks before it deletes something. It runs nothing."""

import secrets
from collections.abc import Iterator

from toolcards.jsontext import Json, as_text, member, objects, string

MODEL = "approval"

_SIZES = "412M\tbuild/cache\n38M\tbuild/reports\n6.1M\tbuild/wheels"
_DELETE = {"command": "rm -r build/cache", "description": "Deleting the build cache"}


def events(run: Json) -> Iterator[Json]:
    ids = {"threadId": run.get("threadId"), "runId": run.get("runId")}
    yield {"type": "RUN_STARTED", **ids}
    if answers := objects(run.get("resume")):
        yield from _resume(answers[0])
        yield {"type": "RUN_FINISHED", **ids}
        return
    measuring, deleting = secrets.token_hex(6), secrets.token_hex(6)
    yield from _say("I'll see what takes up the space.")
    yield from _call(measuring, {"command": "du -sh build/*", "description": "Measuring build/"})
    yield _result(measuring, _SIZES)
    yield from _say("Nearly all of it is the cache, which the next build makes again.")
    yield from _call(deleting, _DELETE)
    interrupt = {"id": deleting, "reason": "tool_call", "toolCallId": deleting}
    yield {
        "type": "RUN_FINISHED",
        **ids,
        "outcome": {"type": "interrupt", "interrupts": [interrupt]},
    }


def _resume(answer: Json) -> Iterator[Json]:
    if member(answer, "payload").get("approved"):
        yield _result(string(answer, "interruptId"), "")
        yield from _say("The cache is gone, which frees 412 MB.")
    else:
        yield from _say("I have left the cache where it is.")


def _say(text: str) -> Iterator[Json]:
    message_id = secrets.token_hex(6)
    for word in text.replace(" ", "\n ").split("\n"):
        yield {"type": "TEXT_MESSAGE_CHUNK", "messageId": message_id, "delta": word}


def _call(call_id: str, arguments: Json) -> Iterator[Json]:
    yield {"type": "TOOL_CALL_START", "toolCallId": call_id, "toolCallName": "Bash"}
    yield {"type": "TOOL_CALL_ARGS", "toolCallId": call_id, "delta": as_text(arguments)}
    yield {"type": "TOOL_CALL_END", "toolCallId": call_id}


def _result(call_id: str, content: str) -> Json:
    message_id = secrets.token_hex(6)
    return {
        "type": "TOOL_CALL_RESULT",
        "messageId": message_id,
        "toolCallId": call_id,
        "content": content,
    }
