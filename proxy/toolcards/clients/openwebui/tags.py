"""Open WebUI acts on some tags wherever they stand in a reply's text, even in a code block."""

import re

_THOUGHT = re.compile(
    r"<(think|thinking|reason|reasoning|thought|Thought)(?:\s[^<>\n]*)?>.*?(?:</\1>|\Z)"
    r"|<\|begin_of_thought\|>.*?(?:<\|end_of_thought\|>|\Z)"
    r"|◁think▷.*?(?:◁/think▷|\Z)",
    re.DOTALL,
)
_OPENER = re.compile(r"<(?=[A-Za-z/|])|◁|(?<=\{)\{")


def without_thoughts(text: str) -> str:
    """What Open WebUI returns of this text in a history."""
    return _THOUGHT.sub("", text)


def disarmed(call: str) -> str:
    """A call in JSON, with escapes for what would fold a part of it away, replace it or run it."""
    return _OPENER.sub(lambda match: f"\\u{ord(match[0]):04x}", call)
