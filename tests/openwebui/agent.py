"""The scripted backend behind the browser tests."""

import json
from base64 import b64encode

from tests.support import wire
from tests.support.backend import saying
from toolcards.clients.openwebui.tasks import TASK_HEADER

TASK_ANSWER = json.dumps({"title": "Quick sums", "tags": ["Sums"], "follow_ups": []})


def _is_task(seen):
    return seen.headers.get(TASK_HEADER.lower(), "").endswith("_generation")


class Agent:
    """The backend. Turns get the queued scripts, whatever tasks come in between."""

    def __init__(self, backend):
        self.scripts = []
        self._backend = backend
        backend.requests.clear()
        backend.responder = self._answer

    def _answer(self, seen):
        if _is_task(seen):
            return saying(wire.done(1, "think()", "ok"), TASK_ANSWER)
        return self.scripts.pop(0) if self.scripts else saying("Nobody asked for this turn.")

    def will(self, *steps):
        self.scripts.append(steps)

    @property
    def turns(self):
        return [seen for seen in self._backend.requests if not _is_task(seen)]

    @property
    def tasks(self):
        return [seen for seen in self._backend.requests if _is_task(seen)]

    @property
    def earlier_reply(self):
        """What the latest turn said of the one before, which must be a single message."""
        (reply,) = [
            m for m in self.turns[-1].body["messages"] if m["role"] not in ("user", "system")
        ]
        return reply["content"]


def split(name, before):
    """A recording, as the frames ahead of the first that holds `before`, and the others."""
    frames = wire.recording(name)
    at = next(n for n, frame in enumerate(frames) if before in wire.Stream(frame).text)
    return frames[:at], frames[at:]


def as_history(frames):
    """The text of these frames without the start tags."""
    deltas = (wire.Stream(frame).text for frame in frames)
    return "".join(delta for delta in deltas if 'state="start"' not in delta)


def call(call_id, name, status, **fields):
    """A mention of a call in the JSON dialect, which can carry every field of a card."""
    return f"<tool>{json.dumps({'id': call_id, 'name': name, 'status': status, **fields})}</tool>"


def event(kind, **fields):
    return wire.frame({"type": kind, **fields})


def ag_ui_call(call_id, name, **arguments):
    delta = json.dumps(arguments)
    return event("TOOL_CALL_CHUNK", toolCallId=call_id, toolCallName=name, delta=delta)


def ag_ui_result(call_id, content):
    return event("TOOL_CALL_RESULT", toolCallId=call_id, messageId=f"r{call_id}", content=content)


def ag_ui_run(*steps, asks=()):
    """A run of an AG-UI agent that ends by asking for these calls. A str is a message."""
    frames = [
        event("TEXT_MESSAGE_CHUNK", messageId=step, delta=step) if isinstance(step, str) else step
        for step in steps
    ]
    interrupts = [{"id": one, "toolCallId": one, "reason": "tool_call"} for one in asks]
    outcome = {"type": "interrupt", "interrupts": interrupts} if asks else {"type": "success"}
    return [event("RUN_STARTED"), *frames, event("RUN_FINISHED", outcome=outcome)]


def approved(seen):
    """What a request to an AG-UI agent says of each call that it asked for."""
    answers = seen.body.get("resume") or []
    return {one["interruptId"]: (one.get("payload") or {}).get("approved") for one in answers}


def prompts(seen):
    return [message["content"] for message in seen.body["messages"] if message["role"] == "user"]


def cited(url, title):
    cite = {"type": "url_citation", "url_citation": {"url": url, "title": title}}
    return wire.chunk({"annotations": [cite]})


def attached(name, media_type, data):
    url = f"data:{media_type};base64,{b64encode(data).decode()}"
    return {"name": name, "media_type": media_type, "url": url}


PICTURE = attached(
    "plot.svg",
    "image/svg+xml",
    b'<svg xmlns="http://www.w3.org/2000/svg" width="120" height="40">'
    b'<rect width="120" height="40" fill="teal"/></svg>',
)
