"""What the encoders for every release of Open WebUI have in common."""

from toolcards.clients.inserting import InsertingEncoder
from toolcards.clients.labels import UNDER, Labels, is_web
from toolcards.clients.openwebui.tags import disarmed
from toolcards.display.plaintext import subject
from toolcards.jsontext import Json, member, well_formed, without
from toolcards.model.cards import Card, ResultFile
from toolcards.model.events import Citation, Failure
from toolcards.protocols import questions, sse
from toolcards.protocols.encoder import EncoderOptions

_UNKNOWN = " (outcome unknown)"
_ABOUT = ": "
# Open WebUI saves the whole chat once for each.
_MOST_SOURCES = 200


class BaseEncoder(InsertingEncoder):
    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options)
        self._labels = Labels()
        self._cited: set[str] = set()

    def label(self, card: Card) -> str:
        """A closed card shows only its name, and has no neutral mark and no nesting."""
        name = self._labels.prefix(card) + card.name + (_UNKNOWN if card.may_have_failed else "")
        about = subject(card.name, card.input, self.options.styles)
        return well_formed(f"{name}{_ABOUT}{about}" if about else name)

    def citation(self, event: Citation) -> bytes:
        """Open WebUI reads one of the several forms in which backends cite."""
        if event.url in self._cited or len(self._cited) >= _MOST_SOURCES or not is_web(event.url):
            return b""
        self._cited.add(event.url)
        cited = {"url": well_formed(event.url), "title": well_formed(event.title or event.url)}
        annotation = {"type": "url_citation", "url_citation": cited}
        return self.frame({"annotations": [annotation]}, event.choice)

    def question_text(self, card: Card) -> str:
        return questions.markdown(card, disarmed) + self.prompt

    def amend(self, choice: Json) -> Json:
        choice = super().amend(choice)
        if member(choice, "delta").get("annotations"):
            return {**choice, "delta": without(choice["delta"], "annotations")}
        return choice

    def failure(self, failure: Failure) -> bytes:
        # Open WebUI reports the error frame, and its outlet filters for API callers wait for DONE.
        return super().failure(failure) + sse.DONE


def name_in(label: str) -> str:
    return label.partition(_ABOUT)[0].removesuffix(_UNKNOWN).rpartition(UNDER)[2]


def is_inline_image(file: ResultFile) -> bool:
    return file.url.startswith("data:image/")


def image_entry(file: ResultFile) -> Json:
    return {"type": "image", "url": well_formed(file.url)}
