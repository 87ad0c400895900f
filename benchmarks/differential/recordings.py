"""The replies and requests in a folder, each with the API that it is in."""

import json
from dataclasses import dataclass

from tests.support import wire

SUFFIXES = (".chunks.txt", ".sse", ".json")
_OPENING_EVENTS = {"message_start": "anthropic", "response.created": "responses"}
_CLOSING_EVENTS = ("message_stop", "response.completed", "response.failed", "response.incomplete")


@dataclass
class Reply:
    name: str
    api: str
    # The events of a stream, or else one document.
    events: list | None = None
    document: dict | None = None

    @property
    def body(self):
        if self.events is None:
            return json.dumps(self.document).encode()

        if self.api == "openai":
            return b"".join(map(wire.frame, self.events)) + wire.DONE
        return b"".join(wire.frame(event, event["type"]) for event in self.events)


@dataclass
class Request:
    name: str
    api: str
    body: dict


def load(folder):
    """The recordings, and how many files were in no API that the proxy takes."""
    found, skipped = [], 0
    for path in sorted(folder.rglob("*")):
        if path.name.endswith(SUFFIXES):
            name, text = str(path.relative_to(folder)), path.read_text(errors="replace")
            try:
                some = _document(name, text) if path.suffix == ".json" else _streams(name, text)
            except ValueError:
                some = []
            found += some
            skipped += not some
    return found, skipped


def _document(name, text):
    value = json.loads(text)
    if not isinstance(value, dict):
        return []
    if "messages" in value and "model" in value:
        return [Request(name, "anthropic" if "anthropic" in name.lower() else "openai", value)]
    if value.get("type") == "message":
        return [Reply(name, "anthropic", document=value)]
    if value.get("object") == "response":
        return [Reply(name, "responses", document=value)]
    return [Reply(name, "openai", document=value)] if _has_choice(value, "message") else []


def _streams(name, text):
    """One JSON event on a line, with or without `data:`. A file may hold several replies."""
    lines = (line.removeprefix("data:").strip() for line in text.split("\n"))
    events = [json.loads(line) for line in lines if line.startswith("{")]
    if any(_has_choice(event, "delta") for event in events):
        return [Reply(name, "openai", events)]
    if not (api := events and _OPENING_EVENTS.get(events[0].get("type"))):
        return []
    ends = [at + 1 for at, event in enumerate(events[:-1]) if event["type"] in _CLOSING_EVENTS]
    parts = [events[a:b] for a, b in zip([0, *ends], [*ends, None], strict=True)]
    return [Reply(f"{name}#{n}" if ends else name, api, part) for n, part in enumerate(parts, 1)]


def _has_choice(value, key):
    return any(key in choice for choice in value.get("choices") or ())
