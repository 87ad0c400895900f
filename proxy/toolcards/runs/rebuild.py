"""From a client's request to the body that its upstream gets, without I/O.

It takes two steps, because the store is asked in between.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from toolcards.history.load import load_blocks, load_chat
from toolcards.history.memory import Remembered
from toolcards.history.recall import Recaller, Reply, find_replies, prompt_text
from toolcards.history.steps import Rules, make_steps
from toolcards.jsontext import Json, dumps, member, objects, string, without
from toolcards.model.cards import Card
from toolcards.model.limits import Limits
from toolcards.model.request import ChatRequest, bad_request
from toolcards.model.turns import Answer, Change, Message, Turn
from toolcards.model.upstream import Upstream
from toolcards.protocols import translate
from toolcards.protocols.anthropic.blocks import UnsupportedError
from toolcards.protocols.anthropic.dump import SYSTEM_ROLES, BlockDumper, loop_lacks_thinking
from toolcards.protocols.openai_chat.dump import dump_chat, parts_of


@dataclass
class Outgoing:
    body: bytes
    changes: list[Change]
    prompt: str
    conversation: str
    context: str
    # Calls that the client ran and has now reported on, each with the id of its reply.
    finished: list[tuple[str, Card]]


class Rebuild:
    def __init__(self, request: ChatRequest, upstream: Upstream, tenant: str) -> None:
        self._request = request
        self._upstream = upstream
        self._foreign = request.api != upstream.api
        self._log: list[Change] = []
        messages = request.body["messages"]
        if request.api == "openai":
            turns = load_chat(messages, request.card_ids, self._log)
        else:
            turns = load_blocks(messages, self._log, server_blocks=not self._foreign)
        self._found = find_replies(turns, tenant)
        replies = [item for item in self._found if isinstance(item, Reply)]
        self.fingerprints = Counter(reply.fingerprint for reply in replies)
        self.card_ids = {c.id for reply in replies for c in reply.answer.calls if c.backend}

    def finish(self, stored: Iterable[Remembered], limits: Limits) -> Outgoing:
        """`stored` holds the caller's replies that have one of `card_ids` or `fingerprints`."""
        request, upstream, log = self._request, self._upstream, self._log
        same = upstream.api == request.api == "openai"
        if same and request.raw and request.stream and not (self.fingerprints or log):
            # A first turn, in which there is nothing to restore or repair.
            prompt = prompt_text(self._found)
            return Outgoing(request.raw, log, prompt, request.conversation, "", [])
        rules = Rules(upstream.api, upstream.mode, upstream.dialects, upstream.short_ids)
        recalled = Recaller(stored, request.conversation, rules, limits, log).recall(
            self._found, keeps_blocks=request.api == "anthropic"
        )
        steps = make_steps(recalled.turns, rules, log, request.api)
        try:
            body, context = self._chat(steps) if upstream.api == "openai" else self._blocks(steps)
        except UnsupportedError as error:
            raise bad_request(str(error)) from None
        if body == request.body:
            log.clear()  # what was taken apart came together as it was
        elif not log and not self._foreign:
            body["messages"] = request.body["messages"]
        # MindRoom leaves the tags out of a reply that is not streamed, so every reply is.
        body["stream"] = True
        needs_usage = self._foreign or not request.stream
        if needs_usage and upstream.api == "openai" and upstream.stream_usage:
            body["stream_options"] = {"include_usage": True}
        return Outgoing(
            request.raw if request.raw and body == request.body else dumps(body),
            log,
            prompt_text(self._found),
            request.conversation or recalled.conversation,
            context,
            list(recalled.finished.values()),
        )

    def _chat(self, steps: list[Turn]) -> tuple[Json, str]:
        source = self._request.body
        body = translate.to_chat(source) if self._foreign else dict(source)
        own = not self._foreign and self._request.raw is not None
        body["messages"] = dump_chat(steps, self._log, foreign=self._foreign, own=own)
        if self._foreign and (system := parts_of(source.get("system"))):
            body["messages"].insert(0, {"role": "system", "content": system})
        self._declare_tools(body, steps)
        return body, ""

    def _blocks(self, steps: list[Turn]) -> tuple[Json, str]:
        body = dict(self._request.body)
        if self._foreign:
            body = translate.to_anthropic(body, self._upstream.max_tokens)
            prompts = [s for s in steps if isinstance(s, Message) and s.role in SYSTEM_ROLES]
            steps = [s for s in steps if not (isinstance(s, Message) and s.role in SYSTEM_ROLES)]
            convert = BlockDumper({}, self._log, foreign=True).content
            if system := [block for prompt in prompts for block in convert(prompt.content)]:
                body["system"] = system
        body.setdefault("max_tokens", self._upstream.max_tokens)
        self._declare_tools(body, steps)
        preamble = {key: body.get(key) for key in ("system", "tools")}
        dumper = BlockDumper(preamble, self._log, foreign=self._foreign)
        messages = dumper.dump(steps)
        if not messages:
            raise bad_request("The conversation has no message with any content.")
        if member(body, "thinking").get("type") == "enabled" and loop_lacks_thinking(messages):
            note = "Turned thinking off, because the open tool loop has lost its thinking block."
            self._log.append(Change("thinking", note))
            body = without(body, "thinking")
        return {**body, "messages": messages}, dumper.context()

    def _declare_tools(self, body: Json, steps: list[Turn]) -> None:
        if not self._upstream.declare_tools:
            return
        tools = objects(body.get("tools"))
        offered = {string(member(tool, "function") or tool, "name") for tool in tools}
        used = {call.name for step in steps if isinstance(step, Answer) for call in step.calls}
        if missing := sorted(used - offered):
            self._log.append(Change("declared_tools", f"Declared {', '.join(missing)}."))
            body["tools"] = [*tools, *translate.declared(missing, self._upstream.api)]
