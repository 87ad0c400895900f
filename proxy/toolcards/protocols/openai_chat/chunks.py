"""The chat chunk."""

from toolcards.jsontext import Json, member, objects, without

ENVELOPE_KEYS = ("id", "object", "created", "model", "system_fingerprint", "service_tier")
# Random padding that hides a delta's length. It means nothing apart from its own frame.
_PADDING = "obfuscation"


def new_envelope(token: str, created: int, model: str) -> Json:
    """What every chunk repeats, for as long as the upstream has not said otherwise."""
    kind = "chat.completion.chunk"
    return {"id": f"chatcmpl-{token}", "object": kind, "created": created, "model": model}


def chunk(envelope: Json, delta: Json, choice: int = 0, finish: str | None = None) -> Json:
    return {**envelope, "choices": [{"index": choice, "delta": delta, "finish_reason": finish}]}


def without_text(whole: Json) -> Json | None:
    """A one-choice chunk less its text, or None if nothing of substance remains."""
    choice = objects(whole.get("choices"))[0]
    delta = without(member(choice, "delta"), "content")
    others = (
        *without(whole, "choices", _PADDING, *ENVELOPE_KEYS).values(),
        *without(choice, "index", "delta").values(),
        *delta.values(),
    )
    if all(value is None for value in others):
        return None
    return {**whole, "choices": [{**choice, "delta": delta}]}
