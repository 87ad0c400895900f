"""What an upstream said in place of a reply, in few enough words to store and show."""

import re

from toolcards.jsontext import Json, as_text, loads, objects, string

_HEAD_CHARS, _TAIL_CHARS = 700, 1100
_LONGEST = 2000
_WORD = re.compile(r'[^\s"]*')


def cause(body: bytes) -> str:
    return shortened(_invalid_fields(body) or body.decode(errors="replace"))


def shortened(text: str) -> str:
    """The beginning and the end, where a traceback has its cause.

    No word is cut, since half of a key would escape the scrubber.
    """
    if len(text) <= _LONGEST:
        return text
    head = _WORD.sub("", text[:_HEAD_CHARS][::-1], count=1)[::-1]
    tail = _WORD.sub("", text[-_TAIL_CHARS:], count=1)
    return f"{head.rstrip()} […] {tail.lstrip()}"


def _invalid_fields(body: bytes) -> str:
    """Pydantic's errors, as FastAPI sends them. Their `msg` does not say which field is meant."""
    try:
        value = loads(body)
    except ValueError:
        return ""
    errors = objects(value.get("detail") if isinstance(value, dict) else value)
    if not all(isinstance(error.get("loc"), list) and string(error, "msg") for error in errors):
        return ""
    return "; ".join(map(_field_error, errors))


def _field_error(error: Json) -> str:
    place = error["loc"][1:] if error["loc"][:1] == ["body"] else error["loc"]
    return ": ".join(filter(None, (".".join(map(as_text, place)), error["msg"])))
