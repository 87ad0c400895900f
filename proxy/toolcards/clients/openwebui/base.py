"""What the encoders for every release of Open WebUI have in common."""

from msgspec.structs import replace

from toolcards.clients.inserting import InsertingEncoder
from toolcards.clients.labels import UNDER, Labels, is_web
from toolcards.clients.openwebui.tags import disarmed
from toolcards.jsontext import Json, member, well_formed, without
from toolcards.model.cards import Card, ResultFile
from toolcards.model.events import Citation, Failure, Question
from toolcards.protocols import sse
from toolcards.protocols.encoder import EncoderOptions

_UNKNOWN = " (outcome unknown)"
# Open WebUI saves the whole chat once for each.
_MOST_SOURCES = 200


class BaseEncoder(InsertingEncoder):
    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options)
        self._labels = Labels()
        self._cited: set[str] = set()

    def label(self, card: Card) -> str:
        """Open WebUI has no neutral mark and no nesting, so the name says both."""
        unknown = card.state == "success" and not card.outcome_known
        return well_formed(self._labels.prefix(card) + card.name + (_UNKNOWN if unknown else ""))

    def citation(self, event: Citation) -> bytes:
        """Open WebUI reads one of the several forms in which backends cite."""
        if event.url in self._cited or len(self._cited) >= _MOST_SOURCES or not is_web(event.url):
            return b""
        self._cited.add(event.url)
        cited = {"url": well_formed(event.url), "title": well_formed(event.title or event.url)}
        annotation = {"type": "url_citation", "url_citation": cited}
        return self.frame({"annotations": [annotation]}, event.choice)

    def question(self, event: Question) -> bytes:
        return super().question(replace(event, text=disarmed(event.text)))

    def amend(self, choice: Json) -> Json:
        choice = super().amend(choice)
        if member(choice, "delta").get("annotations"):
            return {**choice, "delta": without(choice["delta"], "annotations")}
        return choice

    def failure(self, failure: Failure) -> bytes:
        # Open WebUI reports the error frame, and its outlet filters for API callers wait for DONE.
        return super().failure(failure) + sse.DONE


def name_in(label: str) -> str:
    return label.removesuffix(_UNKNOWN).rpartition(UNDER)[2]


def is_inline_image(file: ResultFile) -> bool:
    return file.url.startswith("data:image/")


def image_entry(file: ResultFile) -> Json:
    return {"type": "image", "url": well_formed(file.url)}
