"""A user's answer to a request for approval: how it is read, and what "always" covers."""

import re
from typing import NamedTuple

from toolcards.display.catalogue import find_tool
from toolcards.jsontext import canonical, without
from toolcards.model.cards import Ask, Decision
from toolcards.model.messages import AnyMessage, Message, Text

# How every question begins.
HEADING = "**Allow this call?**"

_WORDS: dict[str, Decision] = {
    **dict.fromkeys(("yes", "y", "ok", "okay", "allow", "approve"), "yes"),
    **dict.fromkeys(("no", "n", "refuse", "deny"), "no"),
    "always": "always",
}
_ANSWER = re.compile(
    rf"(?:please,? )?({'|'.join(_WORDS)})(?: (call_tc_\w+)|(?:,? please)? ?[.!]*)",
    re.IGNORECASE | re.ASCII,
)
_LONGEST_ANSWER = 200
_COMMAND_KEYS = ("command", "cmd", "commands", "script", "code")
# These change how a command is described or waited for, and not what it does.
_INCIDENTAL = ("description", "timeout", "timeout_ms", "justification")


class Said(NamedTuple):
    """`card_id` is empty if the answer was typed, and so is for the question before it."""

    decision: Decision
    card_id: str


def label_of(card_id: str) -> str:
    """Tells the question about this card from any other, even one that shows the same call."""
    return f"(request {card_id[-6:]})"


def decision_message(decision: Decision, card_id: str) -> Message:
    """An answer that a client gave in its own way, as the message that stands for it."""
    return Message.from_user(f"{decision} {card_id}")


def read_answer(message: AnyMessage) -> Said | None:
    if not (isinstance(message, Message) and message.is_prompt):
        return None
    if len(message.said) > _LONGEST_ANSWER or not all(isinstance(p, Text) for p in message.parts):
        return None
    match = _ANSWER.fullmatch(" ".join(message.said.split()))
    return Said(_WORDS[match[1].lower()], match[2] or "") if match else None


def runs_command(ask: Ask) -> bool:
    has_command = ask.command or any(key in ask.input for key in _COMMAND_KEYS)
    return bool(has_command) or find_tool(ask.name).category == "command"


def scope_of(ask: Ask | None) -> bytes | None:
    """Calls with one scope are covered by the same "always". None is covered by none."""
    if not (ask and ask.arguments_known):
        return None
    if runs_command(ask):
        return canonical([ask.name, ask.command, without(ask.input, *_INCIDENTAL)])
    return canonical([ask.name])


def is_same_call(one: Ask, other: Ask) -> bool:
    """Whether a yes to one is a yes to the other."""
    same = scope_of(one) == scope_of(other) is not None and one.edits == other.edits
    return same and (runs_command(one) or (one.input, one.note) == (other.input, other.note))
