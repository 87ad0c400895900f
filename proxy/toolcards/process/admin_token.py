"""The admin token that the proxy makes for itself when none is set."""

import os
import secrets
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from toolcards.config.keys import Keys
from toolcards.config.model import Config, ConfigError
from toolcards.store.database import local_path


def token_file(config: Config) -> Path:
    named = config.admin_token_file
    return Path(named).expanduser() if named else local_path(config.store, "admin-token")


def with_admin_token(config: Config, keys: Keys) -> Keys:
    if keys.admin:
        return keys
    path = token_file(config)
    try:
        if not path.exists():
            _make(path)
        return replace(keys, admin=_read(path))
    except OSError as error:
        raise ConfigError(
            f"Cannot keep the admin token in {path}: {error.strerror}. Set "
            f"{config.admin_token_env}, or name another file in admin_token_file."
        ) from None


def _make(path: Path) -> None:
    """Of several processes that start at once, one makes it, and none reads it half written."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as folder, suppress(FileExistsError):
        draft = Path(folder, path.name)
        draft.touch(0o600)
        with draft.open("w") as file:
            # Few words end in Z, so the scrubber seldom has to look twice at a chunk.
            print(f"Z{secrets.token_hex(24)}", file=file, flush=True)
            os.fsync(file.fileno())
        os.link(draft, path)


def _read(path: Path) -> str:
    with path.open(encoding="latin-1") as file:
        token, status = file.read().strip(), os.fstat(file.fileno())
    fix = "Delete it, and the proxy will make a new one."
    # Root may read the token of the account that the proxy runs as.
    if sys.platform != "win32" and (
        status.st_mode & 0o077 or os.geteuid() not in (0, status.st_uid)
    ):
        raise ConfigError(f"Other users can read or change the admin token in {path}. {fix}")
    if not (token and token.isascii() and token.isprintable()):
        raise ConfigError(f"{path} does not hold an admin token. {fix}")
    return token
