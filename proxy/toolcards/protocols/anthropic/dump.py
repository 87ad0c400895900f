"""Steps as Anthropic messages.

Newer models bind a thinking block to everything before it. So a running hash follows the messages
as they are written, and a stored block returns only where that hash is the one it was made under.
"""

from hashlib import sha256
from typing import Any

from toolcards.jsontext import Json, as_input, canonical, objects, string, without
from toolcards.model.turns import Answer, Call, Change, Message, Opaque, Turn, Words
from toolcards.protocols.anthropic import blocks

SYSTEM_ROLES = ("system", "developer")


class BlockDumper:
    def __init__(self, preamble: Json, log: list[Change], *, foreign: bool) -> None:
        """`preamble` is the system prompt and the tools. `foreign` steps came from chat."""
        self.messages: list[Json] = []
        self._log = log
        self._foreign = foreign
        self._hash = sha256(canonical({k: _unmarked(v) for k, v in preamble.items()}))
        self._hashed = 0

    def dump(self, steps: list[Turn]) -> list[Json]:
        for step in steps:
            if isinstance(step, Answer):
                self._add("assistant", self._assistant(step))
                self._add("user", [self._result(call) for call in step.calls])
            else:
                self._message(step)
        if self.messages and isinstance(steps[-1], Message) and self._ends_open():
            # The last message was blank. Without it, the reply before would be a prefill.
            self._add("user", [{"type": "text", "text": "(The message was empty.)"}])
        self._trim_prefill()
        return self.messages

    def context(self) -> str:
        """The hash of all that stands before the assistant's next words."""
        for message in self.messages[self._hashed : len(self.messages) - self._ends_open()]:
            self._hash.update(canonical([message["role"], _unmarked(message["content"])]))
            self._hashed += 1
        return self._hash.hexdigest()[:32]

    def _ends_open(self) -> bool:
        return bool(self.messages) and self.messages[-1]["role"] == "assistant"

    def _add(self, role: str, content: list[Json], extra: Json | None = None) -> None:
        if not content:
            return
        last = self.messages[-1] if self.messages else {}
        if last.get("role") == role and not extra:
            last["content"] += content
        else:
            self.messages.append({"role": role, "content": content, **(extra or {})})

    def _message(self, message: Message) -> None:
        content = self.content(message.content)
        if not content:
            self._log.append(Change("empty", f"Removed an empty {message.role} message."))
        if self._foreign:
            self._add("user", content)
        else:
            self._add(message.role, content, message.extra)

    def content(self, content: Any) -> list[Json]:
        found = [{"type": "text", "text": content}] if isinstance(content, str) else content
        found = [blocks.as_block(part) if self._foreign else part for part in objects(found)]
        kept = [b for b in found if b.get("type") != "text" or string(b, "text").strip()]
        if len(kept) < len(found):
            self._log.append(Change("empty", "Removed a blank text block."))
        return kept

    def _assistant(self, step: Answer) -> list[Json]:
        content: list[Json] = []
        for part in step.parts:
            if isinstance(part, Words):
                content += self.content([{"type": "text", "text": part.text, **part.extra}])
            elif isinstance(part, Call):
                extra = {} if self._foreign else without(part.extra, "type")
                call = {"id": part.id, "name": part.name, "input": as_input(part.arguments) or {}}
                content.append({"type": "tool_use", **call, **extra})
            elif self._may_return(part):
                content += self.content([part.block])
            else:
                self._log.append(Change("thinking", "Left out thinking that would not verify."))
        if all(block.get("type") in blocks.THINKING for block in content):
            self._log.append(Change("empty", "Removed an assistant message that says nothing."))
            return []
        return content

    def _may_return(self, part: Opaque) -> bool:
        kind = part.block.get("type")
        if kind not in blocks.THINKING:
            return True
        signed = part.block.get("signature" if kind == "thinking" else "data")
        return bool(signed) and part.context in (None, self.context())

    def _result(self, call: Call) -> Json:
        result = call.result
        assert result
        content = result.content
        if isinstance(content, list):
            content = self.content(content)
        elif not isinstance(content, str | None):
            self._log.append(Change("converted", f"Made text of the result of {call.id}."))
            content = blocks.result_text(content)
        if result.failed and not (content.strip() if isinstance(content, str) else content):
            self._log.append(Change("empty", f"Gave the failed result of {call.id} some text."))
            content = "The call failed."
        block: Json = {"type": "tool_result", "tool_use_id": call.id}
        if content:
            block["content"] = content
        if result.failed:
            block["is_error"] = True
        cached = {key: value for key, value in result.extra.items() if key == "cache_control"}
        return {**block, **(cached if self._foreign else result.extra)}

    def _trim_prefill(self) -> None:
        """A final assistant message is a prefill, and may not end in white space."""
        if self._ends_open():
            content = self.messages[-1]["content"]
            text = string(content[-1], "text")
            if text != text.rstrip():
                self._log.append(Change("empty", "Trimmed the end of the prefill."))
                content[-1] = {**content[-1], "text": text.rstrip()}


def loop_lacks_thinking(messages: list[Json]) -> bool:
    """Whether the messages end inside a tool loop that does not start with a thinking block."""
    first: Json | None = None
    for message in reversed(messages):
        if message["role"] == "assistant":
            if message is messages[-1]:
                return False
            first = message["content"][0]
        elif message["content"][0].get("type") != "tool_result":
            break
    return first is not None and first.get("type") not in blocks.THINKING


def _unmarked(content: Any) -> Any:
    """Content without its cache breakpoints, which clients move from turn to turn."""
    if isinstance(content, list):
        return [without(block, "cache_control") for block in objects(content)]
    return content
