"""An ACP agent for the faults that real ones will not show on demand.

A prompt's last text is its script: a JSON list of steps, each an object with one key that names a
method of `Turn`. All that it is sent goes to `received.jsonl`. Its arguments change its handshake.
"""

import json
import os
import queue
import subprocess
import sys
import threading
import uuid
from pathlib import Path

MODES = sys.argv[1:]
LOG = Path(os.environ.get("RECEIVED", "received.jsonl"))
OPTIONS = [
    {"optionId": f"id of {k}", "kind": k} for k in ("allow_always", "allow_once", "reject_once")
]
CHOICES = {
    "model": ["small", "big", "org/tiny:7b"],
    "mode": ["build", "plan"],
    "thought_level": ["low", "high"],
}
COMMANDS = [{"name": "compact", "description": "Shorten the <b>history"}]
chosen = {category: values[0] for category, values in CHOICES.items()}
writing, responses, turns = threading.Lock(), {}, {}


def write(text):
    with writing:
        sys.stdout.write(text)
        sys.stdout.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")


class Turn:
    def __init__(self, session):
        self.session, self.cancelled, self.result = session, threading.Event(), {}
        self.waiting = []

    def play(self, request_id, text):
        if text.startswith("You were restarted"):
            text = os.environ.get("ON_RESTART", "")
        text = "[]" if text.startswith("/") else text
        for step in json.loads(text) if text.startswith("[") else [{"say": "OK"}]:
            for name, value in step.items():
                getattr(self, name)(value)
        reason = "cancelled" if self.cancelled.is_set() else "end_turn"
        send(id=request_id, result={"stopReason": reason, **self.result})

    def update(self, update):
        send(method="session/update", params={"sessionId": self.session, "update": update})

    def say(self, text):
        self.update(
            {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        )

    def call(self, fields):
        self.update({"sessionUpdate": "tool_call_update", **fields})

    def request(self, message):
        request_id = uuid.uuid4().hex
        self.waiting.append(responses.setdefault(request_id, queue.Queue()))
        send(id=request_id, method=message["method"], params={"sessionId": self.session, **message})

    def ask(self, call):
        self.request({"method": "session/request_permission", "toolCall": call, "options": OPTIONS})

    def say_answers(self, _):
        self.say(json.dumps([answer.get(timeout=60) for answer in self.waiting]))

    def say_environment(self, _):
        Path("environment.json").write_text(json.dumps(dict(os.environ)))
        self.say(os.environ.get("MODEL_API_KEY", ""))

    def say_choices(self, _):
        self.say(" ".join(chosen.values()))

    def say_later(self, text):
        def later():
            self.say(text)
            self.request({"method": "_said"})

        threading.Timer(0.3, later).start()

    def flood(self, count):
        for _ in range(count):
            self.say("x" * 1000)

    def spawn(self, _):
        command = [sys.executable, "-c", "import time; time.sleep(120)"]
        child = subprocess.Popen(command, start_new_session=True, env={})
        self.say(f"{os.getpid()} {child.pid}")

    def sh(self, command):
        ran = subprocess.run(command, shell=True, capture_output=True, stdin=subprocess.DEVNULL)
        self.say((ran.stdout + ran.stderr).decode(errors="replace"))

    def wait(self, _):
        self.cancelled.wait(60)

    def raw(self, text):
        write(text)

    def end(self, result):
        self.result = result

    def exit(self, status):
        print("Out of memory", file=sys.stderr, flush=True)
        os._exit(status)


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": 2 if "future" in MODES else 1,
            "agentCapabilities": {"loadSession": "forgetful" not in MODES},
            "agentInfo": {"name": "Scripted", "version": "1.0"},
            "authMethods": [{"id": "a", "description": "Run `scripted login`"}, {"id": "api-key"}],
        }
    if method == "session/load":
        Turn(params["sessionId"]).say("Replayed history")
    if method == "session/set_config_option":
        chosen[params["configId"]] = params["value"]
    session = {"sessionId": params.get("sessionId") or uuid.uuid4().hex}
    if method in ("session/new", "session/load"):
        update = {"sessionUpdate": "available_commands_update", "availableCommands": COMMANDS}
        Turn(session["sessionId"]).update(update)
    return {**session, "configOptions": [_option(name) for name in CHOICES if "chooses" in MODES]}


def _option(name):
    options = [{"value": value} for value in CHOICES[name]]
    return {"id": name, "category": name, "currentValue": chosen[name], "options": options}


if "chatty" in MODES:
    write('Welcome!\n{"level": "info", "method": "GET"}\n\nReady> ')
for line in sys.stdin:
    with LOG.open("a") as log:
        log.write(line)
    message = json.loads(line)
    method, params = message.get("method"), message.get("params")
    if "silent" in MODES:
        continue
    if not method:
        responses[message["id"]].put(message.get("result") or message["error"])
    elif method == "session/cancel":
        turns[params["sessionId"]].cancelled.set()
    elif method == "session/prompt":
        turn = turns[params["sessionId"]] = Turn(params["sessionId"])
        script = params["prompt"][-1].get("text", "")
        threading.Thread(target=turn.play, args=(message["id"], script), daemon=True).start()
    elif method == "authenticate" and "has-key" in MODES:
        MODES.remove("logged-out")
        send(id=message["id"], result={})
    elif method in ("session/new", "authenticate") and "logged-out" in MODES:
        send(id=message["id"], error={"code": -32000, "message": "Authentication required"})
    else:
        send(id=message["id"], result=answer(method, params))
