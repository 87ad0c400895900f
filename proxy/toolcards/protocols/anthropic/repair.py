"""What Anthropic refuses in a history, beyond what every API does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from toolcards.jsontext import objects, without
from toolcards.model.messages import Answer, AnyMessage, Call, Change, Message, Opaque, Part, Text
from toolcards.protocols.anthropic import blocks

P = TypeVar("P", bound=Part)


def repair(
    steps: list[AnyMessage], log: list[Change], *, unsigned: bool = False
) -> list[AnyMessage]:
    """With `unsigned`, the model takes thinking that has no signature."""
    kept: list[AnyMessage] = []
    for step in steps:
        repaired = _answer(step, log, unsigned) if isinstance(step, Answer) else _message(step, log)
        if repaired:
            kept.append(repaired)
    last = kept[-1] if kept else None
    if not isinstance(last, Answer) or last.calls:
        return kept
    if isinstance(steps[-1], Message):
        # The last message was blank. Without it, the reply before would be a prefill.
        return [*kept, Message("user", [Text("(The message was empty.)")])]
    end = last.parts[-1]
    if isinstance(end, Text) and end.text != end.text.rstrip():
        log.append(Change("empty", "Trimmed the end of the prefill."))
        kept[-1] = replace(last, parts=[*last.parts[:-1], replace(end, text=end.text.rstrip())])
    return kept


def _is_blank(part: Part) -> bool:
    return isinstance(part, Text) and not part.text.strip()


def _has_cards(answer: Answer) -> bool:
    return any(call.runner == "backend" for call in answer.calls)


def _without_blanks(parts: Sequence[P], log: list[Change], *, only_empty: bool = False) -> list[P]:
    kept = [p for p in parts if not _is_blank(p) or (only_empty and isinstance(p, Text) and p.text)]
    if len(kept) < len(parts):
        log.append(Change("empty", "Removed a blank text block."))
    return kept


def _message(message: Message, log: list[Change]) -> Message | None:
    # A message may be there for its fields alone.
    if (parts := _without_blanks(message.parts, log)) or message.extra:
        return replace(message, parts=parts)
    log.append(Change("empty", f"Removed an empty {message.role} message."))
    return None


def _answer(answer: Answer, log: list[Change], unsigned: bool) -> Answer | None:
    parts: list[Part] = []
    # Models put blank blocks around their thinking, and it verifies only with them in place.
    as_issued = answer.own and any(map(is_thinking, answer.parts)) and not _has_cards(answer)
    for part in _without_blanks(answer.parts, log, only_empty=bool(as_issued)):
        taken = unsigned if answer.own is None else answer.own
        if is_thinking(part) and _has_empty_signature(part) and not taken:
            log.append(Change("thinking", "Left out thinking that has no signature."))
        else:
            parts.append(_call(part, log) if isinstance(part, Call) else _citing(part, log))
    if all(is_thinking(part) or _is_blank(part) for part in parts):
        log.append(Change("empty", "Removed an assistant message that says nothing."))
        return None
    return replace(answer, parts=parts)


def _citing(part: Part, log: list[Change]) -> Part:
    """The proxy writes the sources of other protocols without the index that Anthropic checks."""
    cited = objects(part.extra.get("citations")) if isinstance(part, Text) else []
    if not (isinstance(part, Text) and any(one.get("encrypted_index") == "" for one in cited)):
        return part
    log.append(Change("converted", "Left out citations that another upstream gave."))
    return replace(part, extra=without(part.extra, "citations"))


def is_thinking(part: Part) -> bool:
    return isinstance(part, Opaque) and part.block.get("type") in blocks.THINKING


def _has_empty_signature(part: Part) -> bool:
    """As the proxy writes the reasoning of other protocols."""
    return isinstance(part, Opaque) and part.block.get("signature") == ""


def _call(call: Call, log: list[Change]) -> Call:
    result = call.result
    assert result
    content = result.content
    if isinstance(content, list):
        content = _without_blanks(content, log)
    is_empty = not (content.strip() if isinstance(content, str) else content)
    if result.failed and is_empty and "status" not in result.extra:
        log.append(Change("empty", f"Gave the failed result of {call.id} some text."))
        content = "The call failed."
    return replace(call, result=replace(result, content=content))
