"""The half of the decoder that reads what the model says: text, refusals, reasoning and sources."""

from toolcards.jsontext import Json, objects, string, well_formed
from toolcards.model.events import (
    Citation,
    Event,
    Original,
    ProviderData,
    ReasoningDelta,
    RefusalDelta,
    TextDelta,
    TextEnd,
)
from toolcards.protocols.agent_decoder import AgentDecoder
from toolcards.protocols.decoder import DecoderOptions
from toolcards.protocols.responses import NAME, items
from toolcards.protocols.responses.items import ADDED
from toolcards.protocols.responses.repeats import Texts


class MessageDecoder(AgentDecoder):
    def __init__(self, options: DecoderOptions) -> None:
        super().__init__(options)
        self._texts = Texts()
        # By index, the items that are open.
        self._added: dict[int, Json] = {}
        # The indexes at which reasoning or a refusal has come in deltas.
        self._streamed: set[int] = set()
        self._message = -1
        self._cited: set[str] = set()
        self._reasoning_at: tuple[object, object] | None = None

    def _delta(self, index: int, text: str) -> list[Event]:
        self._texts.deltas.append(text)
        return self._say(index, text)

    def _say(self, index: int, text: str) -> list[Event]:
        if index == self._message or not text:
            return self.text(str(index), text)
        return self._enter(index) + self.text(str(index), text)

    def _enter(self, index: int) -> list[Event]:
        """The break between two messages comes before the second opens, and so is in neither."""
        if index == self._message:
            return []
        gap: list[Event] = [] if self.prose.message is None else [TextDelta("\n\n"), TextEnd()]
        self.prose.note_card()
        self._message, item = index, self._added.get(index, {})
        item = item if item.get("type") == "message" else {"type": "message"}
        return [*gap, Original({"type": ADDED, "output_index": index, "item": item})]

    def _read_message(self, index: int, item: Json, ended: Original) -> list[Event]:
        parts, text = objects(item.get("content")), items.text_of(item)
        rest = self._texts.rest(text)
        events = self._say(self._message if 0 < len(rest) < len(text) else index, rest)
        if index not in self._streamed and (refusal := items.text_of(item, "refusal")):
            events += (*self._enter(index), RefusalDelta(well_formed(refusal)))
        annotations = [one for part in parts for one in objects(part.get("annotations"))]
        events += (*self._cite(annotations), TextEnd(), ended)
        if text and (phase := string(item, "phase")):
            events.append(ProviderData(NAME, {"type": "message", "phase": phase}))
        if files := items.files_card(annotations):
            self.prose.note_card()
            events.append(files)
        self._message = -1 if index == self._message else self._message
        return events

    def _reason(self, place: tuple[object, object], text: str) -> list[Event]:
        if not text:
            return []
        follows, self._reasoning_at = self._reasoning_at not in (None, place), place
        return [ReasoningDelta(well_formed(f"\n\n{text}" if follows else text))]

    def _cite(self, annotations: list[Json]) -> list[Event]:
        events: list[Event] = []
        for url, title in map(items.source_of, annotations):
            if url and url not in self._cited:
                self._cited.add(url)
                events.append(Citation(well_formed(url), well_formed(title)))
        return events
