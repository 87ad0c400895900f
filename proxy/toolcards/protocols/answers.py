"""A typed answer to an agent's question, as the value that the agent asked for.

To a program that tests an answer with `if`, the text "no" is true. So a refusal stays text only
where the question's JSON Schema asks for text, and is `false` wherever no better form is known.
"""

import re
from contextlib import suppress
from typing import Any

from toolcards.jsontext import Json, loads, member, objects, string

_YES = re.compile(
    r"(please\W+)?(yes|y|yeah|yep|sure|ok|okay|true|allow|approved?|accept|confirm|continue"
    r"|proceed|go on|go ahead)(\W+(please|thanks))?\W*"
)
_NO = re.compile(
    r"(please\W+)?((no|n|nope|nah|not now|never|false|refuse|reject|rejected|deny|denied|decline"
    r"|cancel|abort|stop)(\W*$|\s*[,.;:!]|\W+(please|thanks?|way)\b)|don['\u2019]?t\b|do not\b)"
)
_NUMBER = re.compile(r"-?\d{1,18}(\.\d+)?")
_CONSENT = re.compile(r"(is_?)?(approve|accept|confirm|allow|proceed)", re.IGNORECASE)
_DEEPEST = 8


def is_yes(text: str) -> bool:
    return bool(_YES.fullmatch(text.strip().lower()))


def is_no(text: str) -> bool:
    return bool(_NO.match(text.strip().lower()))


def fitted(text: str, schema: Json) -> Any:
    """JSON is sent as it is written, so quotes keep a "no" as text."""
    if text.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError):
            return _with_booleans(loads(text), schema, schema, _DEEPEST)
    return _fit(text, schema, schema, _DEEPEST)


def takes_yes_or_no(schema: Json) -> bool:
    """Whether a boolean, alone or as one field, is a whole answer."""
    value = fitted("yes", schema)
    return value is True or (isinstance(value, dict) and [*value.values()] == [True])


def takes_plain_text(schema: Json) -> bool:
    """Whether the user can answer without seeing the schema."""
    forms = _forms(schema, schema)
    fields = [one for form in forms for one in objects([*member(form, "properties").values()])]
    has_choices = any(_choices(_forms(one, schema)) for one in (schema, *fields))
    return len(fields) < 2 and not has_choices


def _fit(text: str, schema: Json, root: Json, depth: int) -> Any:
    forms, word = _forms(schema, root), text.strip().rstrip(".!").lower()
    types, refuses = _types(forms), is_no(text)
    if "boolean" in types and (refuses or is_yes(text) or "string" not in types):
        return is_yes(text)
    if choices := _choices(forms):
        same = is_no if refuses else is_yes if is_yes(text) else None
        matches = [one for one in choices if one.lower() == word]
        matches += [one for one in choices if same and same(one)]
        return matches[0] if matches else False if refuses else text
    if types & {"integer", "number"} and _NUMBER.fullmatch(word):
        return float(word) if "." in word else int(word)
    if "string" in types:
        return text
    for form in forms if depth else ():
        if key := _main_field(form):
            return {key: _fit(text, member(form["properties"], key), root, depth - 1)}
    return False if refuses else text


def _main_field(schema: Json) -> str:
    """The field of an object that can be a whole answer."""
    fields, required = member(schema, "properties"), schema.get("required")
    if isinstance(required, list) and required:
        return next((key for key in fields if required == [key]), "")
    if len(fields) == 1:
        return next(iter(fields))
    return next(filter(_CONSENT.match, fields), "")


def _with_booleans(value: Any, schema: Json, root: Json, depth: int) -> Any:
    forms = _forms(schema, root)
    if isinstance(value, str) and _types(forms) - {"null"} == {"boolean"}:
        return is_yes(value)
    if not (isinstance(value, dict) and depth):
        return value
    fields = {key: one for form in forms for key, one in member(form, "properties").items()}
    return {k: _with_booleans(v, member(fields, k), root, depth - 1) for k, v in value.items()}


def _forms(schema: Json, root: Json) -> list[Json]:
    """A schema and its alternatives, with references followed."""
    known = {**member(root, "definitions"), **member(root, "$defs")}

    def followed(one: Json) -> Json:
        return member(known, string(one, "$ref").rpartition("/")[2]) or one

    schema = followed(schema)
    others = (one for key in ("anyOf", "oneOf", "allOf") for one in objects(schema.get(key)))
    return [schema, *map(followed, others)]


def _types(forms: list[Json]) -> set[str]:
    return set(_strings(forms, "type"))


def _choices(forms: list[Json]) -> list[str]:
    return _strings(forms, "enum") + _strings(forms, "const")


def _strings(forms: list[Json], key: str) -> list[str]:
    values = (form.get(key) for form in forms)
    lists = (value if isinstance(value, list) else [value] for value in values)
    return [one for listed in lists for one in listed if isinstance(one, str)]
