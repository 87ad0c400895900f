"""JSON in and out, tolerant of the lone surrogates that real backends and clients produce."""

import json
import re
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

import msgspec

Json = dict[str, Any]

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_encode_sorted = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STRING = re.compile(rb'"[^"]*"?')
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def loads(data: bytes | str) -> Any:
    """Parse JSON. Raises ValueError, also for nesting too deep to parse."""
    try:
        try:
            return _decode(data)
        except ValueError:
            # msgspec refuses half of a surrogate pair, which JSON allows.
            return json.loads(data, parse_constant=_refuse)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def load_object(data: bytes | str) -> Json | None:
    """The object that `data` holds, or None if it holds anything else."""
    try:
        value = loads(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def dumps(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"), default=msgspec.structs.asdict).encode()


def as_text(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else dumps(value).decode()


def as_input(arguments: Any) -> Json | None:
    """Arguments as an object. Anything else is wrapped, never completed by guessing."""
    if arguments is None or isinstance(arguments, dict):
        return arguments
    if isinstance(arguments, str):
        if not arguments.strip():
            return {}
        if (parsed := load_object(arguments)) is not None:
            return parsed
    return {"arguments": arguments}


def canonical(value: Any) -> bytes:
    """One spelling per value, for hashing."""
    return _encode_sorted(value).encode()


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves with U+FFFD, so that the text encodes."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def deeper_than(data: bytes, limit: int) -> bool:
    """Whether JSON text nests more than `limit` levels, found without parsing it."""
    if data.count(b"[") + data.count(b"{") <= limit:
        return False
    structure = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    brackets = _STRING.sub(b"", structure.replace(b'""', b""))
    return any(map(limit.__lt__, accumulate(map(_STEP.__getitem__, brackets))))


def objects(value: Any) -> list[Json]:
    """The objects in what ought to be a list of objects."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def member(value: Json, key: str) -> Json:
    """The object under `key`, or an empty one."""
    found = value.get(key)
    return found if isinstance(found, dict) else {}


def string(value: Json, key: str) -> str:
    """The string under `key`, or an empty one."""
    found = value.get(key)
    return found if isinstance(found, str) else ""


def without(value: Json, *keys: str) -> Json:
    return {key: item for key, item in value.items() if key not in keys}


def id_text(value: Json, key: str) -> str:
    """The id under `key` as text, whatever its type, or an empty one."""
    return "" if value.get(key) is None else as_text(value[key])


def integer(value: Json, key: str) -> int | None:
    found = value.get(key)
    return found if type(found) is int else None


def index_of(value: Json) -> int:
    return integer(value, "index") or 0


def present(**fields: Any) -> Json:
    """The fields that are not null."""
    return {key: value for key, value in fields.items() if value is not None}


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
