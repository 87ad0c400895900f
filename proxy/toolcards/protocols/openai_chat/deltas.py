"""What a chunk says beside its text and calls, in the many shapes that backends give it."""

import re
from typing import Any

from toolcards.jsontext import Json, as_text, integer, member, objects, present, string, without
from toolcards.model.events import Citation, Usage

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
# Lists whose entries come in pieces, and signatures. A backend wants these back with its calls too.
REASONING_LISTS = ("reasoning_details", "thinking_blocks")
SIGNATURES = ("reasoning_opaque", "encrypted_content", "extra_content")
# Finish reasons that say that the backend failed, and others that stand for a usual one.
FAILED = re.compile(
    r"error|fail|abort|cancel|time_?out|malformed|overload|insufficient_|unexpected_tool_call"
)
_REASONS = {
    **dict.fromkeys(("max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(
        ("safety", "recitation", "sensitive", "prohibited_content", "guardrail_intervened"),
        "content_filter",
    ),
    **dict.fromkeys(("blocklist", "spii", "refusal", "content_filtered"), "content_filter"),
    **dict.fromkeys(("end_turn", "eos", "eos_token", "stop_sequence"), "stop"),
}


def finish_reason(choice: Json) -> str:
    reason = string(choice, "finish_reason").lower()
    # Gemini says which filter it was, after a colon.
    return "content_filter" if reason.startswith("content_filter") else _REASONS.get(reason, reason)


def error_without_choices(whole: Json) -> Json | None:
    """The errors that are not under `error`: those of vLLM, FastAPI and MiniMax."""
    if "error" in (whole.get("object"), whole.get("type")):
        return without(whole, "object")
    if (status := member(whole, "base_resp")).get("status_code"):
        return {"message": string(status, "status_msg"), "code": status["status_code"]}
    return {"message": as_text(whole["detail"])} if whole.get("detail") else None


def reasoning_of(delta: Json) -> str:
    said = next(filter(None, (string(delta, name) for name in REASONING_FIELDS)), "")
    details = objects(delta.get("reasoning_details"))
    return (
        said
        or "".join(string(one, "text") or string(one, "summary") for one in details)
        or "".join(map(_thinking, objects(delta.get("content"))))
        or "".join(string(one, "thinking") for one in objects(delta.get("thinking_blocks")))
    )


def _thinking(part: Json) -> str:
    """Mistral's content part."""
    inner = objects(part.get("thinking"))
    return string(part, "thinking") or "".join(string(one, "text") for one in inner)


def add_details(details: list[Json], more: Any) -> None:
    """Add a delta's part of one of `REASONING_LISTS`. The pieces of a text become one entry."""
    for piece in objects(more):
        last = details[-1] if details else {}
        key = next((name for name in ("summary", "thinking") if name in last), "text")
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


def usage_of(whole: Json, earlier: Usage | None) -> Usage | None:
    """A backend may count the input in one chunk and the output in another."""
    holders = (whole, member(whole, "x_groq"), *objects(whole.get("choices")))
    counts = next(filter(None, (member(holder, "usage") for holder in holders)), None)
    if counts is None:
        return None
    if earlier and earlier.original:
        counts = {**counts, **{k: v for k, v in earlier.original.items() if not counts.get(k)}}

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
