"""What a client lost, against what the SDK read straight from the backend."""

import re
from dataclasses import replace
from urllib.parse import unquote

from tests.fidelity.views import Way

OWN_VIEW = {"openai": "cards", "anthropic": "anthropic"}
_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)", re.DOTALL)


def losses(direct, seen, way, api):
    """Each difference, as (what, the direct value, the value through the view)."""
    if direct.error or seen.error:
        return [] if direct.error and seen.error else [("error", direct.error, seen.error)]
    if way == Way("librechat", True) and (thought := _THOUGHT.match(direct.text)):
        direct = replace(direct, text=direct.text[thought.end() :], reasoning=thought[1])
    same = {
        "text": _same_text(direct, seen, way, api),
        # LibreChat needs a blank of reasoning after each card.
        "reasoning": _letters(seen.reasoning) == _letters(direct.reasoning),
        "calls": seen.calls == direct.calls,
        "cards": _same_cards(direct, seen, way),
        "sources": all(_has_source(seen, url) for url in direct.sources),
        "usage": direct.usage in (None, seen.usage),
        "finish": _same_finish(direct, seen, way),
    }
    if way.view == OWN_VIEW.get(api) and direct.document and seen.document:
        same["document"] = _covers(seen.document, direct.document)
    return [(k, getattr(direct, k), getattr(seen, k)) for k, equal in same.items() if not equal]


def _same_text(direct, seen, way, api):
    """A view may write cards, sources or a question between the pieces of the text."""
    writes = way.api == "openai" and way.view != "cards"
    if direct.finish == "approval" or (writes and (direct.cards or direct.sources)):
        rest = iter(seen.text)
        return all(char in rest for char in direct.text)
    if api == "responses":  # its messages are set apart as paragraphs
        return _letters(seen.text) == _letters(direct.text)
    return seen.text == direct.text


def _same_cards(direct, seen, way):
    # LibreChat's question shows the call, which gets its card with the answer.
    is_question = way.view == "librechat" and direct.finish == "approval"
    if is_question or way.view in ("markdown", "tags") or way == Way("openwebui", False):
        return all(name in seen.text for name in direct.cards)
    return len(seen.cards) >= len(direct.cards)


def _has_source(seen, url):
    return url in seen.sources or unquote(url) in unquote(seen.text)


def _same_finish(direct, seen, way):
    """AG-UI has no reason for an ending, and a card is a call in LibreChat."""
    if not direct.finish or way.view == "ag-ui" or (way.view == "librechat" and seen.cards):
        return True
    return _finish(seen) == _finish(direct)


def _finish(reading):
    """Some backends say `stop` after a call, and chat completions has no word for a pause."""
    if reading.calls and reading.finish == "stop":
        return "tool_calls"
    return {"pause_turn": "length", "approval": "stop"}.get(reading.finish, reading.finish)


def _letters(text):
    return "".join(text.split())


def _covers(seen, direct):
    """Whether every field is there with its value. The proxy may add fields of its own."""
    if isinstance(direct, dict) and isinstance(seen, dict):
        return all(_covers(seen.get(key), value) for key, value in direct.items())
    if isinstance(direct, list) and isinstance(seen, list):
        return len(seen) == len(direct) and all(map(_covers, seen, direct))
    return seen == direct
