"""Who sent a request, as far as its headers tell."""

import re
from base64 import b64decode
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

from toolcards.jsontext import well_formed
from toolcards.model.request import filled

KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_LONGEST_NAME = 256
_BASE64 = re.compile(r"b64:((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)")


def _unquoted(sent: str) -> str:
    return unquote_to_bytes(sent.encode("latin-1")).decode(errors="replace")


def _from_librechat(sent: str) -> str:
    """It sends Latin-1 where that can spell the name."""
    found = _BASE64.fullmatch(sent)
    return b64decode(found[1]).decode(errors="replace") if found else sent


_NAME_HEADERS = {
    "x-openwebui-user-name": _unquoted,
    "x-librechat-user-name": _from_librechat,
    "x-user-name": _unquoted,
}


class Caller:
    __slots__ = ("headers", "key", "keys", "protocol", "request_id", "signed_name", "signed_user")

    def __init__(self, headers: Mapping[str, str], request_id: str = "") -> None:
        """Header names are in lower case."""
        self.headers = headers
        self.request_id = request_id
        # The protocol of the route that it asked, once that is known.
        self.protocol = ""
        # The `sub` and `name` of the user's token, once the guard has checked it.
        self.signed_user = self.signed_name = ""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        bearer = token.strip() if scheme.lower() == "bearer" else f"{scheme} {token}".strip()
        sent = headers.get("x-api-key"), bearer, headers.get("api-key")
        self.keys = [key for key in sent if key]
        self.key = next(iter(self.keys), "")

    @property
    def user_name(self) -> str:
        """What to call the user. It is only for show, and users choose their own."""
        sent = (read(filled(self.headers, name) or "") for name, read in _NAME_HEADERS.items())
        name = self.signed_name or next(filter(None, sent), "")
        return well_formed(name.strip()[:_LONGEST_NAME])

    @classmethod
    def with_key(cls, key: str) -> "Caller":
        return cls({"authorization": f"Bearer {key}"} if key else {})
