"""Telling a call that was cut from one that its model wrote badly."""

import json
import re

from toolcards.jsontext import load_object

_LAST_TOKEN = re.compile(r"[\w.+\\-]{0,8}\s*")


def is_cut(arguments: str) -> bool:
    """Whether the text is the beginning of a JSON object and no more.

    Some backends end such a call as if it were whole. Any other mistake is the model's, and the
    client's tool can tell it so.
    """
    if not arguments.lstrip().startswith("{") or load_object(arguments) is not None:
        return False
    try:
        json.loads(arguments, strict=False)
    except json.JSONDecodeError as error:
        unended = error.msg.startswith("Unterminated string")
        ran_out = _LAST_TOKEN.fullmatch(arguments, error.pos) and error.msg != "Extra data"
        return unended or bool(ran_out)
    except (ValueError, RecursionError):
        pass
    return False
