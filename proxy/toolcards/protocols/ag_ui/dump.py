"""Steps as AG-UI messages, under the ids that the server knows them by."""

from collections import Counter
from collections.abc import Container, Iterator
from typing import Any

from toolcards.history.memory import hash_of
from toolcards.jsontext import Json, as_text, member, objects, string
from toolcards.model.messages import (
    SYSTEM_ROLES,
    Answer,
    AnyMessage,
    Attachment,
    Content,
    plain_text,
)
from toolcards.model.request import bad_request
from toolcards.protocols.attachments import split_data_url


class Messages:
    """A reply's handle has the ids of its own messages, and of those that it answered."""

    def __init__(self, thread: str, run: str, *, continued: bool) -> None:
        # The ids of the messages after the last reply.
        self.new_ids: list[str] = []
        self._thread = thread
        self._run = run
        self._continued = continued
        self._repeats: Counter[str] = Counter()
        self._indexed: Json | None = None
        self._reasoning: dict[str, list[Json]] = {}

    def dump(self, steps: list[AnyMessage], open_calls: Container[str]) -> list[Json]:
        messages: list[Json] = []
        prompts: list[Json] = []
        for step in steps:
            if isinstance(step, Answer):
                messages += self._answered(prompts, step.handle)
                messages += self._answer(step, open_calls)
                prompts = []
            elif step.role in SYSTEM_ROLES:
                system = {
                    "id": hash_of("system", step.text),
                    "role": step.role,
                    "content": step.text,
                }
                (prompts or messages).append(system)
            else:
                prompts.append({"role": "user", "content": _content(step.parts)})
        users = [message for message in prompts if "id" not in message]
        self.new_ids = [hash_of(self._run, str(number)) for number in range(len(users))]
        for message, message_id in zip(users, self.new_ids, strict=True):
            message["id"] = message_id
        return messages + prompts

    def _answered(self, prompts: list[Json], handle: Json) -> list[Json]:
        if self._continued and handle.get("prompts") == []:
            return []  # the answer to a question, which the thread has as no message
        known = list(handle.get("prompts", ()))
        for message in reversed(prompts):
            if "id" not in message:
                message["id"] = known.pop() if known else self._stable_id(message["content"])
        return prompts

    def _answer(self, step: Answer, open_calls: Container[str]) -> Iterator[Json]:
        """A sub-agent's call goes back only while it waits for an answer."""
        handle, inner = step.handle, member(step.handle, "inner")
        calls = [
            call
            for call in step.calls
            if call.id not in inner or (call.id in open_calls and call.id in member(handle, "said"))
        ]
        if not calls:
            yield from () if step.calls else self._thoughts(handle, "")
            is_only_question = self._continued and handle and "closing" not in handle
            if step.text.strip() and not is_only_question:
                message_id = "" if step.calls else string(handle, "closing")
                if not message_id or message_id in member(handle, "said").values():
                    message_id = self._stable_id(step.text)
                yield _sealed(handle, id=message_id, role="assistant", content=step.text)
            return
        for call in calls:
            yield from self._thoughts(handle, call.id)
        yield _sealed(
            handle,
            id=string(member(handle, "said"), calls[0].id) or hash_of("said", calls[0].id),
            role="assistant",
            **({"content": step.text} if step.text else {}),
            toolCalls=[
                _sealed(
                    handle,
                    id=call.id,
                    type="function",
                    function={"name": call.name, "arguments": as_text(call.input)},
                )
                for call in calls
            ],
        )
        for call in calls:
            if call.result and call.id not in open_calls:
                text = call.result.text
                yield _sealed(
                    handle,
                    id=string(member(handle, "results"), call.id) or hash_of("result", call.id),
                    role="tool",
                    toolCallId=call.id,
                    content=text,
                    **({"error": text or "Failed"} if call.result.failed else {}),
                )

    def _thoughts(self, handle: Json, before: str) -> list[Json]:
        """The reasoning that led to this call, or else to the closing message."""
        if handle is not self._indexed:
            self._indexed, self._reasoning = handle, {}
            for one in objects(handle.get("reasoning")):
                message = _sealed(handle, id=one["id"], role="reasoning", content=one["content"])
                self._reasoning.setdefault(one["before"], []).append(message)
        return self._reasoning.pop(before, [])

    def _stable_id(self, content: object) -> str:
        """For a message that the server has not named. It is the same on every turn."""
        key = hash_of(self._thread, as_text(content))
        self._repeats[key] += 1
        return f"{key}-{self._repeats[key]}"


def _sealed(handle: Json, **fields: Any) -> Json:
    """A message or a call, with the encrypted value that the agent gave it."""
    value = member(handle, "encrypted").get(fields["id"])
    return {**fields, "encryptedValue": value} if value else fields


def _content(parts: list[Content]) -> str | list[Json]:
    if not any(isinstance(part, Attachment) for part in parts):
        return "\n\n".join(map(plain_text, parts))
    return list(map(_part, parts))


def _part(part: Content) -> Json:
    if not isinstance(part, Attachment):
        return {"type": "text", "text": plain_text(part)}
    if encoded := split_data_url(part.url):
        source = {"type": "data", "mimeType": encoded[0], "value": encoded[1]}
    elif part.url:
        source = {"type": "url", "value": part.url}
    else:
        raise bad_request(f"An AG-UI upstream needs this {part.kind}'s data or URL.")
    return {"type": "document" if part.kind == "file" else part.kind, "source": source}
