"""What a reply says beside its text, as far as it is kept."""

from toolcards.model.events import Citation, ReasoningDelta, RefusalDelta
from toolcards.store.rows import ReplyRow

_REASONING_KEPT = 100_000
_SOURCES_KEPT = 200


class Notes:
    def __init__(self) -> None:
        self._reasoning: list[str] = []
        self._refusal: list[str] = []
        self._sources: dict[str, str] = {}
        self._room = _REASONING_KEPT

    @classmethod
    def of(cls, row: ReplyRow) -> "Notes":
        notes = cls()
        notes.add(ReasoningDelta(row.reasoning or ""))
        notes.add(RefusalDelta(row.refusal or ""))
        for source in row.sources or ():
            notes.add(Citation(source["url"], source["title"]))
        return notes

    def add(self, event: ReasoningDelta | RefusalDelta | Citation) -> None:
        if isinstance(event, Citation):
            if len(self._sources) < _SOURCES_KEPT and not self._sources.get(event.url):
                self._sources[event.url] = event.title
        elif isinstance(event, RefusalDelta):
            self._refusal.append(event.text)
        elif self._room > 0:
            self._reasoning.append(event.text[: self._room])
            self._room -= len(event.text)

    def write(self, row: ReplyRow) -> None:
        row.reasoning = "".join(self._reasoning) or None
        row.refusal = "".join(self._refusal) or None
        row.sources = [{"url": url, "title": title} for url, title in self._sources.items()]
