"""Who sent a request, as far as its headers tell."""

from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

from toolcards.jsontext import well_formed
from toolcards.model.request import filled

KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_NAME_HEADERS = ("x-openwebui-user-name", "x-user-name")
_LONGEST_NAME = 256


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
        sent = next(filter(None, (filled(self.headers, name) for name in _NAME_HEADERS)), "")
        name = self.signed_name or unquote_to_bytes(sent.encode("latin-1")).decode(errors="replace")
        return well_formed(name.strip()[:_LONGEST_NAME])

    @classmethod
    def with_key(cls, key: str) -> "Caller":
        return cls({"authorization": f"Bearer {key}"} if key else {})
