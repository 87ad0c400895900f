"""The text of an agent's turn, which comes as several messages and from its sub-agents too."""

from toolcards.jsontext import well_formed
from toolcards.model.events import CallUpdate, Event, TextDelta
from toolcards.model.ledger import PROGRESS_CHARS


class Prose:
    def __init__(self, dialect: str) -> None:
        # The message whose text came last. None if none has come since the last card.
        self.message: str | None = None
        self._dialect = dialect
        self._of_subagents: dict[str, str] = {}

    def text(self, message: str, text: str) -> list[Event]:
        """A message that directly follows another starts a paragraph."""
        if not text:
            return []
        follows = self.message not in (None, message)
        self.message = message
        return [TextDelta(f"\n\n{text}" if follows else text)]

    def note_card(self) -> None:
        self.message = None

    def of_subagent(self, parent_id: str, text: str) -> CallUpdate:
        """A sub-agent's text is the live output of the call that started it."""
        so_far = (self._of_subagents.get(parent_id, "") + text)[-PROGRESS_CHARS:]
        self._of_subagents[parent_id] = so_far
        return CallUpdate(
            dialect=self._dialect,
            state="pending",
            tool_use_id=parent_id,
            progress=well_formed(so_far),
        )
