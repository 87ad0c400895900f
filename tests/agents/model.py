"""A scripted model for real agents, on the OpenAI, Anthropic and Gemini wires.

The last cue in the last user message, such as `do:check`, chooses a script from SCRIPTS. The number
of assistant messages since then chooses the step. With no cue, the answer is "Fine."
"""

import json
import re
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from aiohttp import web
from anyio.from_thread import start_blocking_portal

from tests.agents import gemini, responses
from tests.support import wire
from tests.support.backend import HANG, Backend, Head

CUE = re.compile(r"\bdo:([a-z-]+)")
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


@dataclass
class Step:
    """One response of the model. A call is a name and arguments, as in apps/tools.py."""

    text: str
    calls: tuple = ()
    reasoning: str = ""
    hangs: bool = False
    fails: bool = False


class Verbatim(NamedTuple):
    """A call that is not spelled for the agent."""

    name: str
    arguments: dict


OSLO, ATLANTIS = ("get_weather", {"city": "Oslo"}), ("get_weather", {"city": "Atlantis"})
SAM, KIM = ("send", {"to": "sam"}), ("send", {"to": "kim"})
PLAIN, DONE = Step("Fine."), Step("Done.")
SCRIPTS = {
    "plain": [PLAIN],
    "weather": [Step("Looking. ", (OSLO,)), DONE],
    "check": [Step("First. ", (OSLO,)), Step("Second. ", (ATLANTIS,)), DONE],
    "parallel": [Step("Both. ", (OSLO, ATLANTIS)), DONE],
    "think": [Step("Thought.", reasoning="Let me think.")],
    "slow": [Step("Waiting. ", (("wait", {}),)), DONE],
    "hang": [Step("Starting. ", hangs=True)],
    "error": [Step("The scripted model refuses.", fails=True)],
    "send": [Step("Sending. ", (SAM,)), DONE],
    "send-two": [Step("Sending. ", (SAM, KIM)), DONE],
    "send-mixed": [Step("Sending. ", (OSLO, SAM)), DONE],
    "send-again": [Step("Sending. ", (SAM,)), Step("Again. ", (SAM,)), DONE],
    "client": [Step("Asking. ", (("pick_color", {"hint": "warm"}),)), DONE],
    "delegate": [Step("Delegating. ", (("delegate", {"task": "do:inner"}),)), DONE],
    "inner": [Step("Inner text. ", (OSLO,)), Step("Inner answer.")],
    "route": [Step("INTERNAL")],
}


class Model(Backend):
    """`spell` turns a script's call into the name and arguments of this agent's own tool.

    A test can add to `scripts`. It runs in another thread, so poll its requests with `until`.
    """

    def __init__(self, spell):
        super().__init__()
        self.models = ["scripted"]
        self.responder = self._respond
        self.spell = spell
        self.releases = 0
        self.reset()

    def reset(self):
        self.requests.clear()
        self.scripts, self.ran = dict(SCRIPTS), []

    @property
    def turns(self):
        """The requests that offered tools, which leaves out titles and probes."""
        return [seen for seen in self.requests if seen.raw and seen.body.get("tools")]

    @property
    def messages(self):
        return self.turns[-1].body["messages"]

    @property
    def transcript(self):
        """The last turn's messages as (role, text), without the system prompt.

        A call is ("call", its name), and its result is ("tool", text), on either wire.
        """
        return [line for message in self.messages for line in _lines(message)]

    async def _handle(self, request):
        if request.path == "/tools/ran":
            self.ran.append(await request.text())
        if request.path.startswith("/tools/"):
            return web.Response(text=str(self.releases))
        return await super()._handle(request)

    def _respond(self, seen):
        path = seen.path.partition("?")[0]
        is_gemini = path.lower().endswith("generatecontent")
        if is_gemini:
            seen.raw = json.dumps(gemini.as_chat(seen.body)).encode()
        elif path == "/v1/responses":
            seen.raw = json.dumps(responses.as_chat(seen.body)).encode()
        elif path not in ("/v1/chat/completions", "/v1/messages"):
            return _error(404, "No such route.")
        step = self._step(seen.body)
        if step.fails:
            return _error(400, step.text)
        spelled = (one if isinstance(one, Verbatim) else self.spell(*one) for one in step.calls)
        calls = [(f"call_{uuid.uuid4().hex[:12]}", *call) for call in spelled]
        if is_gemini:
            reply, hang = gemini.response(step, calls), [HANG] * step.hangs
            return [wire.frame(reply), *hang] if ":stream" in path else hang or _json(reply)
        if path == "/v1/responses":
            return responses.stream(step, calls)
        if path == "/v1/messages":
            return _anthropic(step, calls, seen.body.get("stream"))
        return _chat_stream(step, calls) if seen.body.get("stream") else _chat_whole(step, calls)

    def _step(self, body):
        cues, position = [], 0
        for message in body["messages"]:
            lines = _lines(message)
            found = CUE.findall(" ".join(text for role, text in lines if role == "user"))
            if message["role"] == "assistant":
                position += 1
            elif not found and all(text.startswith("<system-reminder>") for _, text in lines):
                continue  # Kimi adds these after the user's message
            elif message["role"] == "user" and (found or "tool" not in dict(lines)):
                cues, position = found, 0
        script = self.scripts[cues[-1]] if cues else []
        # A request for a title quotes the user's cue, and offers no tools.
        if position >= len(script) or not (body.get("tools") or cues[-1] == "route"):
            return PLAIN
        return script[position]


@contextmanager
def running_model(spell=lambda name, arguments: (name, arguments)):
    """The model has its own event loop, since it outlives that of each test."""
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Model(spell)) as model,
    ):
        yield model


def _lines(message):
    role, content = message["role"], message.get("content") or []
    if role in ("system", "developer"):
        return []
    lines = []
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if part["type"] == "text":
            lines.append((role, part["text"]))
        elif part["type"] == "tool_use":
            lines.append(("call", part["name"]))
        elif part["type"] == "tool_result":
            lines += _lines({"role": "tool", "content": part.get("content")}) or [("tool", "")]
    return lines + [("call", call["function"]["name"]) for call in message.get("tool_calls") or []]


def _json(value, status=200):
    return [Head(status, "application/json"), json.dumps(value).encode()]


def _error(status, message):
    error = {"type": "invalid_request_error", "message": message}
    return _json({"type": "error", "error": error}, status)


def _chat_stream(step, calls):
    # LangChain takes a message's id from here, and merges messages that share one.
    own = {"id": f"chatcmpl-{uuid.uuid4().hex}"}
    deltas = [{"role": "assistant"}]
    if step.reasoning:
        deltas.append({"reasoning_content": step.reasoning})
    deltas.append({"content": step.text})
    deltas += [{"tool_calls": [{"index": n, **_chat_call(*call)}]} for n, call in enumerate(calls)]
    frames = [wire.chunk(delta, **own) for delta in deltas]
    if step.hangs:
        return [*frames, HANG]
    finish = wire.chunk({}, "tool_calls" if calls else "stop", **own)
    return [*frames, finish, wire.chunk({}, choices=[], usage=USAGE, **own), wire.DONE]


def _chat_whole(step, calls):
    if step.hangs:
        return [HANG]
    message = wire.assistant(step.text, tool_calls=[_chat_call(*call) for call in calls] or None)
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    own = {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": "chat.completion"}
    return _json({**wire.ENVELOPE, **own, "choices": [choice], "usage": USAGE})


def _chat_call(call_id, name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": call_id, "type": "function", "function": function}


def _anthropic(step, calls, stream):
    blocks = [{"type": "text", "text": step.text}]
    if step.reasoning:
        blocks.insert(0, {"type": "thinking", "thinking": step.reasoning, "signature": "signed"})
    blocks += [{"type": "tool_use", "id": c[0], "name": c[1], "input": c[2]} for c in calls]
    stop = "tool_use" if calls else "end_turn"
    # Claude Code merges messages that share an id.
    own = f"msg_{uuid.uuid4().hex}"
    if not stream:
        message = {"id": own, "type": "message", "role": "assistant", "model": "scripted"}
        usage = {"input_tokens": 10, "output_tokens": 5}
        return _json({**message, "content": blocks, "stop_reason": stop, "usage": usage})
    first, *frames = wire.anthropic_reply(*blocks, stop=stop)
    frames.insert(0, first.replace(b"msg_1", own.encode()))
    return [*frames[:-3], HANG] if step.hangs else frames
