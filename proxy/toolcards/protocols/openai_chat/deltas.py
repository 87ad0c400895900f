"""What a chunk says beside its text and calls, in the many shapes that backends give it."""

from typing import Any

from toolcards.jsontext import Json, integer, member, objects, present, string
from toolcards.model.events import Citation, Usage

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
# Finish reasons that say that the backend failed, and others that stand for a usual one.
FAILED = frozenset(
    {
        "abort",
        "aborted",
        "cancelled",
        "error",
        "failed",
        "insufficient_system_resource",
        "malformed_function_call",
        "network_error",
        "timeout",
    }
)
_REASONS = {
    **dict.fromkeys(("max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(
        ("safety", "recitation", "sensitive", "prohibited_content", "guardrail_intervened"),
        "content_filter",
    ),
}


def finish_reason(choice: Json) -> str:
    reason = string(choice, "finish_reason").lower()
    return _REASONS.get(reason, reason)


def reasoning_of(delta: Json) -> str:
    said = next(filter(None, (string(delta, name) for name in REASONING_FIELDS)), "")
    details = objects(delta.get("reasoning_details"))
    return (
        said
        or "".join(string(one, "text") or string(one, "summary") for one in details)
        or "".join(map(_thinking, objects(delta.get("content"))))
    )


def _thinking(part: Json) -> str:
    """Mistral's content part."""
    inner = objects(part.get("thinking"))
    return string(part, "thinking") or "".join(string(one, "text") for one in inner)


def add_details(details: list[Json], more: Any) -> None:
    """Add a delta's `reasoning_details`. The pieces of one text or summary become one entry."""
    for piece in objects(more):
        last, key = details[-1] if details else {}, "summary" if "summary" in piece else "text"
        same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
        if last and same and "data" not in piece and not last.get("signature"):
            text = string(last, key) + string(piece, key)
            last.update({name: value for name, value in piece.items() if value}, **{key: text})
        else:
            details.append(dict(piece))


def citations_of(whole: Json, delta: Json, choice: int) -> list[Citation]:
    cited = [member(one, "url_citation") or one for one in objects(delta.get("annotations"))]
    cited += objects(whole.get("search_results"))
    if isinstance(urls := whole.get("citations"), list):  # Perplexity and xAI
        cited += ({"url": url} for url in urls)
    return [
        Citation(one["url"], string(one, "title"), choice) for one in cited if string(one, "url")
    ]


def usage_of(whole: Json) -> Usage | None:
    holders = (whole, member(whole, "x_groq"), *objects(whole.get("choices")))
    counts = next(filter(None, (member(holder, "usage") for holder in holders)), None)
    if counts is None:
        return None

    def count(*names: str) -> int | None:
        return next(iter(present(**{name: integer(counts, name) for name in names}).values()), None)

    cached = integer(member(counts, "prompt_tokens_details"), "cached_tokens")
    return Usage(
        input_tokens=count("prompt_tokens", "input_tokens"),
        output_tokens=count("completion_tokens", "output_tokens"),
        total_tokens=count("total_tokens"),
        cached_tokens=cached or count("prompt_cache_hit_tokens", "cached_tokens"),
        original=counts,
    )
