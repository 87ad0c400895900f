"""Open WebUI acts on some tags wherever they stand in a reply's text, even in a code block."""

import re

from toolcards.protocols.questions import BREAK

_THOUGHT = re.compile(
    r"<(think|thinking|reason|reasoning|thought|Thought)(?:\s[^<>\n]*)?>.*?(?:</\1>|\Z)"
    r"|<\|begin_of_thought\|>.*?(?:<\|end_of_thought\|>|\Z)"
    r"|◁think▷.*?(?:◁/think▷|\Z)",
    re.DOTALL,
)
_OPENER = re.compile(r"<(?=[A-Za-z/|])|◁|\{(?=\{)")


def without_thoughts(text: str) -> str:
    """What Open WebUI returns of this text in a history."""
    return _THOUGHT.sub("", text)


def disarmed(text: str) -> str:
    """With a break in whatever would fold a part of the text away, replace it or run it."""
    return _OPENER.sub(rf"\g<0>{BREAK}", text)
