"""A session's copy of a login file, kept in step with the account's.

A refresh often ends the old token, so a refresh in one sandbox must reach the account and the other
sandboxes. The account's programs read that file, so nothing but new tokens may come back.
"""

import re
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from toolcards.jsontext import dumps, load_object
from toolcards.workspaces.files import clear_way, read_beneath, remove, write_beneath

_LARGEST = 256 * 1024
_TOKEN = re.compile(r"(access|refresh|id)(_?token)?", re.IGNORECASE)
_TIME = re.compile(r"expir.*|last_?refresh", re.IGNORECASE)
_KEY = re.compile(r"(.*_|api)?key", re.IGNORECASE)


class Login:
    def __init__(self, account: Path, home: Path, path: str) -> None:
        """No agent may be running in `home`."""
        self._file = (account / path).resolve()
        self._home, self._path = home, PurePath(path)
        # What both files held when they last agreed.
        self._agreed = b""
        clear_way(home, self._path, is_folder=False)
        self.sync()

    @property
    def secrets(self) -> list[str]:
        return _secrets(load_object(self._agreed))

    def sync(self) -> None:
        with suppress(OSError):
            accounts = self._file.read_bytes()
            if accounts != self._agreed:
                write_beneath(self._home, self._path, accounts)
                self._agreed = accounts
                return
            old = load_object(accounts)
            new = _refreshed(old, load_object(read_beneath(self._home, self._path, _LARGEST)))
            if new != old:
                write_beneath(self._file.parent, PurePath(self._file.name), dumps(new))
                self._agreed = dumps(new)

    def close(self) -> None:
        """Once the agent has ended. No token stays in the workspace."""
        self.sync()
        with suppress(OSError):
            clear_way(self._home, self._path, is_folder=False)
            remove(self._home / self._path)


def _refreshed(old: Any, new: Any, name: str = "") -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _refreshed(value, new.get(key), key) for key, value in old.items()}
    is_alike = isinstance(new, str if isinstance(old, str) else (int, float))
    return new if new and is_alike and (_TOKEN.fullmatch(name) or _TIME.fullmatch(name)) else old


def _secrets(value: Any, name: str = "") -> list[str]:
    if isinstance(value, dict):
        return [secret for key, inner in value.items() for secret in _secrets(inner, key)]
    is_secret = _TOKEN.fullmatch(name) or _KEY.fullmatch(name)
    return [value] if is_secret and isinstance(value, str) else []
