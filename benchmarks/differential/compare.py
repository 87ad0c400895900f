"""What a client lost, against what the SDK read straight from the backend."""

from urllib.parse import unquote

from tests.fidelity.views import Way

OWN_VIEW = {"openai": "cards", "anthropic": "anthropic"}


def losses(direct, seen, way: Way, api):
    """Each difference, as (what, the direct value, the value through the view)."""
    if direct.error or seen.error:
        return [] if direct.error and seen.error else [("error", direct.error, seen.error)]
    cards_in_text = way.view in ("markdown", "tags") or way == Way("openwebui", False)
    adds_text = way.api == "openai" and way.view != "cards" and (direct.cards or direct.sources)
    checks = {
        "text": _holds(seen.text, direct.text) if adds_text else seen.text == direct.text,
        # LibreChat needs a blank of reasoning after a card, and summaries are kept apart by lines.
        "reasoning": seen.reasoning.split() == direct.reasoning.split()
        or (api == "responses" and _letters(seen.reasoning) == _letters(direct.reasoning)),
        "calls": seen.calls == direct.calls,
        "cards": all(name in seen.text for name in direct.cards)
        if cards_in_text
        else len(seen.cards) >= len(direct.cards),
        "sources": all(url in seen.sources or _links(seen.text, url) for url in direct.sources),
        "usage": direct.usage in (None, seen.usage),
        # AG-UI has no reason for an ending, and a card is a call in LibreChat.
        "finish": way.view == "ag-ui"
        or (way.view == "librechat" and bool(seen.cards))
        or _finish(seen) == _finish(direct),
    }
    if way.view == OWN_VIEW.get(api) and direct.document and seen.document:
        checks["document"] = _covers(seen.document, direct.document)
    return [(k, getattr(direct, k), getattr(seen, k)) for k, same in checks.items() if not same]


def _finish(reading):
    """Some backends say `stop` after a call, and only Anthropic has a word for a pause."""
    if reading.finish == "pause_turn":
        return "length"
    return "tool_calls" if reading.calls and reading.finish == "stop" else reading.finish


def _links(text, url):
    return unquote(url) in unquote(text)


def _letters(text):
    return "".join(text.split())


def _holds(longer, text):
    """Whether all of the text is there in order, with something between its pieces."""
    rest = iter(longer)
    return all(char in rest for char in text)


def _covers(seen, direct):
    """Whether every field is there with its value. The proxy may add fields of its own."""
    if isinstance(direct, dict) and isinstance(seen, dict):
        return all(_covers(seen.get(key), value) for key, value in direct.items())
    if isinstance(direct, list) and isinstance(seen, list):
        return len(seen) == len(direct) and all(map(_covers, seen, direct))
    return seen == direct
