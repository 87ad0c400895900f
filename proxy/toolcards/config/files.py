"""Text files as people save them."""

import webencodings

from toolcards.config.model import ConfigError


def decode(data: bytes, source: object) -> str:
    """UTF-8, or UTF-16 with a byte order mark. `source` names the file in an error."""
    try:
        return webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{source}: line {line} is not UTF-8. Save the file as UTF-8.") from None
