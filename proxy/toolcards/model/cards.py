"""The card: one tool call, as an immutable snapshot that views and the store can hold on to."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import asdict

from toolcards.display import Display, ToolStyle, describe
from toolcards.jsontext import Json, as_text

State = Literal["pending", "running", "success", "error", "interrupted"]
FINAL: frozenset[State] = frozenset({"success", "error", "interrupted"})
Approval = Literal["asked", "allowed", "denied"]
# A user's answer to a request for approval.
Decision = Literal["yes", "always", "no"]

ID_PREFIX = "call_tc_"
_CARD_ID = re.compile(rf"{ID_PREFIX}[A-Za-z0-9]{{24}}")
_TITLE_SHOWN = 200

# Who runs a call. One that the client runs is stored, and never shown as a card.
Runner = Literal["backend", "client"]

INTERRUPTED = "The call was interrupted before it gave a result."
FAILED = "The call failed."
OUTPUT_SO_FAR = " Its output until then:\n"
NOT_RUN = "The call was not run."
NO_RESULT = "The call ended. The backend reported no result, so it may have failed."
REFUSED = "The user did not allow this call."
UNKNOWN_OUTCOME = "The backend did not say whether this call succeeded."


def is_card_id(text: str) -> bool:
    return _CARD_ID.fullmatch(text) is not None


def read_outcome(text: str) -> tuple[State, str | None] | None:
    """The state and result that `Card.outcome` put into these words, unless they are a result."""
    words, _, output = text.partition(OUTPUT_SO_FAR)
    states: dict[str, State] = {INTERRUPTED: "interrupted", FAILED: "error", NOT_RUN: "pending"}
    return (states[words], output or None) if words in states else None


def call_text(name: str, arguments: Json) -> str:
    """A call on one line, as `name(key=value, ...)`."""
    values = ", ".join(f"{key}={as_text(value)}" for key, value in arguments.items())
    return f"{name}({values})".replace("\r", " ").replace("\n", " ")


class ResultFile(Struct, frozen=True):
    """An image or file of a result. `url` is a data, http or https URL, or empty if it has none."""

    name: str
    media_type: str
    url: str

    @property
    def title(self) -> str:
        return " ".join((self.name or self.media_type)[:_TITLE_SHOWN].split()) or "file"

    @property
    def is_on_the_web(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    @property
    def line(self) -> str:
        """Its name and where it is. Bytes stay out, since clients send text back in every turn."""
        elsewhere = "in the Toolcards viewer" if self.url else "not available"
        return f"{self.title} ({self.url if self.is_on_the_web else elsewhere})"


class FileEdit(Struct, frozen=True):
    """A change that an agent proposes. `old` is None for a new file."""

    path: str
    old: str | None
    new: str


class Ask(Struct, frozen=True, kw_only=True):
    """What an agent shows with a request for approval, beside the call's name and input."""

    # The agent's own words: a message, a warning or a plan.
    note: str = ""
    # The command line, if the protocol says that the call runs one.
    command: str = ""
    edits: tuple[FileEdit, ...] = ()
    arguments_known: bool = True
    # False if the agent offers no way to allow this call alone.
    can_allow_once: bool = True
    # The call as it stood when the agent asked. The ledger fills these in.
    name: str = ""
    input: Json = field(default_factory=dict)


class Card(Struct, frozen=True, kw_only=True):
    id: str
    tool_use_id: str | None
    index: int
    anchor: int
    state: State
    name: str
    call: str
    input: Json
    result: str | None
    # The markup or protocol in which the backend reported it.
    dialect: str
    runner: Runner = "backend"
    # Fields that the backend needs back with the call, such as a thought signature.
    extra: Json = field(default_factory=dict)
    approval: Approval | None = None
    # What the user is shown of a call that needs an approval. It never changes afterwards.
    ask: Ask | None = None
    # The answer, and who gave it. While `approval` is "asked", it waits for the turn's others.
    answer: Decision | None = None
    decided_by: str | None = None
    # The id of the card whose "always" allowed this call.
    grant: str | None = None
    # The end of a running call's output. A call that is cut short keeps it.
    progress: str | None = None
    # The id of the card whose sub-agent made this call.
    parent: str | None = None
    attachments: tuple[ResultFile, ...] = ()
    # False if the backend said only that the call ended.
    outcome_known: bool = True

    @property
    def is_asked(self) -> bool:
        return self.approval == "asked" and self.state == "pending"

    @property
    def is_open(self) -> bool:
        """Whether the backend has yet to run it, or to finish it after a pause."""
        return self.state == "pending" and self.runner == "backend"

    @property
    def outcome(self) -> str:
        """The result, or words that stand in for one where a result is required."""
        if self.state == "interrupted":
            return self._after(INTERRUPTED)
        if self.state == "error" and self.progress:
            return self._after(FAILED)
        if self.result is not None:
            return self.result
        if not self.outcome_known:
            return NO_RESULT
        if self.state == "pending" and self.approval == "denied":
            return REFUSED
        words = {"success": "", "error": FAILED, "pending": NOT_RUN}.get(self.state)
        return self._after(INTERRUPTED) if words is None else words

    @property
    def report(self) -> str:
        """The outcome, for a client that would otherwise take an unknown one for a success."""
        doubtful = self.may_have_failed and self.result is not None
        return f"{UNKNOWN_OUTCOME}\n\n{self.result}".rstrip() if doubtful else self.outcome

    @property
    def output(self) -> str:
        """All that the call is known to have printed or returned."""
        return "\n".join(filter(None, (self.progress, self.result)))

    @property
    def may_have_failed(self) -> bool:
        """Whether it ended without a sign of failure, and without proof of success."""
        return self.state == "success" and not self.outcome_known

    def _after(self, words: str) -> str:
        return f"{words}{OUTPUT_SO_FAR}{self.output}" if self.output else words

    def display(self, styles: Mapping[str, ToolStyle]) -> Display:
        failed = self.state == "error"
        return describe(self.name, self.input, self.result, failed=failed, styles=styles)

    def public(self, styles: Mapping[str, ToolStyle]) -> Json:
        """The card as clients see it."""
        return {
            "id": self.id,
            "tool_use_id": self.tool_use_id,
            "index": self.index,
            "anchor": self.anchor,
            "state": self.state,
            "name": self.name,
            "call": self.call,
            "input": self.input,
            "result": self.result,
            "display": self.display(styles),
            "approval": self.approval,
            "progress": self.progress,
            "parent": self.parent,
            "attachments": [asdict(file) for file in self.attachments],
            "outcome_known": self.outcome_known if self.state in ("success", "error") else None,
        }
