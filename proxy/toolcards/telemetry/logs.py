"""Log lines, for a terminal or as JSON. They hold no message content and no key."""

import logging
import re
import sys
import time
from collections.abc import Callable

from toolcards.jsontext import Json, dumps, timestamp

_BARE = re.compile(r"[\w./:@-]+", re.ASCII)
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# A client chooses some fields. Short lines also stay whole when several workers share a pipe.
_FIELD_CHARS = 200
_requests = logging.getLogger("toolcards.request")


def log_request(fields: Json) -> None:
    if _requests.isEnabledFor(logging.INFO):
        # Going round `info` saves the search of the stack for a caller that no line shows.
        record = logging.LogRecord(_requests.name, logging.INFO, "", 0, "request", (), None)
        record.fields = {
            key: value[:_FIELD_CHARS] if isinstance(value, str) else value
            for key, value in fields.items()
        }
        _requests.handle(record)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {})
        words = " ".join(f"{key}={_spell(value)}" for key, value in fields.items())
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        line = f"{clock} {record.levelname:<7} {words or _one_line(record.getMessage())}"
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": timestamp(record.created),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return _one_line(dumps(line).decode())


def _one_line(text: str) -> str:
    """Escape, in a way that JSON reads back, whatever could end a line or steer a terminal."""
    return text if text.isprintable() else _CONTROL.sub(lambda c: f"\\u{ord(c[0]):04x}", text)


def _spell(value: object) -> str:
    """Quote what a client chose, so that it cannot start a line or steer a terminal."""
    text = str(value)
    return text if _BARE.fullmatch(text) else ascii(text)


class _Scrubbed(logging.Formatter):
    """A traceback or a library's warning can quote anything."""

    def __init__(self, inner: logging.Formatter, scrub: Callable[[bytes], bytes]) -> None:
        super().__init__()
        self._inner = inner
        self._scrub = scrub

    def format(self, record: logging.LogRecord) -> str:
        return self._scrub(self._inner.format(record).encode(errors="backslashreplace")).decode()


def configure_logging(log_format: str, level: str, scrub: Callable[[bytes], bytes]) -> None:
    handler = logging.StreamHandler(sys.stderr)
    formatter = JsonFormatter() if log_format == "json" else TextFormatter()
    handler.setFormatter(_Scrubbed(formatter, scrub))
    # Libraries stay at warnings, because some of them log whole messages below that.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("toolcards").setLevel(level.upper())
