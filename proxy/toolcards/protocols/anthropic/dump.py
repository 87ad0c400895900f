"""Steps as Anthropic messages.

Newer models bind a thinking block to everything before it. So a running hash follows the messages
as they are written, and a stored block returns only where that hash is the one it was made under.
"""

from hashlib import sha256
from typing import Any

from toolcards.jsontext import Json, canonical, objects, present, without
from toolcards.model.messages import (
    Answer,
    AnyMessage,
    Attachment,
    Call,
    Change,
    Content,
    Opaque,
    Text,
)
from toolcards.model.request import bad_request
from toolcards.protocols.anthropic import NAME, blocks
from toolcards.protocols.anthropic.repair import is_thinking
from toolcards.protocols.attachments import split_data_url


class MessageDumper:
    def __init__(self, preamble: Json, log: list[Change], *, own: bool) -> None:
        """`preamble` is the system prompt and the tools. `own` steps came in this protocol."""
        self._messages: list[Json] = []
        self._log = log
        self._own = own
        self._hash = sha256(canonical({k: _unmarked(v) for k, v in preamble.items()}))
        self._hashed = 0

    def dump(self, steps: list[AnyMessage]) -> list[Json]:
        for step in steps:
            if isinstance(step, Answer):
                self._add("assistant", self._assistant(step))
                self._add("user", [self._result(call) for call in step.calls])
            else:
                content = [dump_block(part, own=self._own) for part in step.parts]
                self._add(step.role if self._own else "user", content, step.extra)
        return self._messages

    def context(self) -> str:
        """The hash of all that stands before the assistant's next words."""
        is_open = bool(self._messages) and self._messages[-1]["role"] == "assistant"
        for message in self._messages[self._hashed : len(self._messages) - is_open]:
            self._hash.update(canonical([message["role"], _unmarked(message["content"])]))
            self._hashed += 1
        return self._hash.hexdigest()[:32]

    def _add(self, role: str, content: list[Json], extra: Json | None = None) -> None:
        if not (content or extra):
            return
        last = self._messages[-1] if self._messages else {}
        if last.get("role") == role and not extra:
            last["content"] += content
        else:
            self._messages.append({"role": role, "content": content, **(extra or {})})

    def _assistant(self, step: Answer) -> list[Json]:
        content: list[Json] = []
        for part in step.parts:
            if isinstance(part, Call):
                extra = without(part.extra, "type") if self._own else part.issued_fields(NAME)
                call = {"id": part.id, "name": part.name, "input": part.input}
                content.append({"type": "tool_use", **call, **extra})
            elif self._would_not_verify(part):
                self._log.append(Change("thinking", "Left out thinking that would not verify."))
            else:
                content.append(dump_block(part, own=self._own))
        return content

    def _would_not_verify(self, part: Content) -> bool:
        is_stored = isinstance(part, Opaque) and is_thinking(part) and part.context is not None
        return isinstance(part, Opaque) and is_stored and part.context != self.context()

    def _result(self, call: Call) -> Json:
        result = call.result
        assert result
        block: Json = {"type": "tool_result", "tool_use_id": call.id}
        if isinstance(result.content, list) and result.content:
            block["content"] = [dump_block(part, own=self._own) for part in result.content]
        elif result.content:
            block["content"] = result.content
        if result.failed and not (self._own and "status" in result.extra):  # both are refused
            block["is_error"] = True
        return {**block, **(result.extra if self._own else cache_mark(result.extra))}


def cache_mark(fields: Json) -> Json:
    """A client of another protocol can set a cache breakpoint too."""
    return present(cache_control=fields.get("cache_control"))


def dump_block(part: Content, *, own: bool) -> Json:
    if isinstance(part, Text):
        return {
            "type": "text",
            "text": part.text,
            **(part.extra if own else cache_mark(part.extra)),
        }
    if isinstance(part, Attachment):
        return part.original if own else {**_attachment(part), **cache_mark(part.original)}
    if part.text and not own:
        return {"type": "text", "text": part.text}
    return part.block


def _attachment(part: Attachment) -> Json:
    if part.kind == "audio" or not part.url:
        kind = part.original.get("type", part.kind)
        raise bad_request(f"An Anthropic upstream cannot take this {kind} part.")
    source = {"type": "url", "url": part.url}
    if inline := split_data_url(part.url):
        source = {"type": "base64", "media_type": inline[0], "data": inline[1]}
    return {"type": "image" if part.kind == "image" else "document", "source": source}


def loop_lacks_thinking(messages: list[Json]) -> bool:
    """Whether the messages end inside a tool loop that does not start with a thinking block."""
    first: Json | None = None
    for message in reversed(messages):
        if message["role"] == "assistant":
            if message is messages[-1]:
                return False
            first = message["content"][0]
        elif message["content"] and message["content"][0].get("type") != "tool_result":
            break
    return first is not None and first.get("type") not in blocks.THINKING


def _unmarked(content: Any) -> Any:
    """Content without its cache breakpoints, which clients move from turn to turn."""
    if isinstance(content, list):
        return [without(block, "cache_control") for block in objects(content)]
    return content
