"""Who sent a request, as far as its headers tell."""

from collections.abc import Mapping

KEY_HEADERS = ("authorization", "x-api-key", "api-key")


class Caller:
    __slots__ = ("headers", "key", "keys", "protocol", "request_id")

    def __init__(self, headers: Mapping[str, str], request_id: str = "") -> None:
        """Header names are in lower case."""
        self.headers = headers
        self.request_id = request_id
        # The protocol of the route that it asked, once that is known.
        self.protocol = ""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        bearer = token.strip() if scheme.lower() == "bearer" else f"{scheme} {token}".strip()
        sent = headers.get("x-api-key"), bearer, headers.get("api-key")
        self.keys = [key for key in sent if key]
        self.key = next(iter(self.keys), "")

    @classmethod
    def with_key(cls, key: str) -> "Caller":
        return cls({"authorization": f"Bearer {key}"} if key else {})
