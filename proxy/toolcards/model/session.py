"""A backend's memory of a conversation."""

from hashlib import sha256
from typing import Literal

from msgspec import Struct, field

from toolcards.jsontext import Json


class Session(Struct, frozen=True):
    # The proxy's name for it. Empty if the turn runs in none.
    id: str = ""
    # Only a continued session holds the conversation up to its last reply. The others are empty.
    origin: Literal["new", "continued", "branched"] = "new"
    # What the backend gave for that last reply, if it is sure to be the one that the user sees.
    # A backend that can branch by its own means does so from here.
    handle: Json = field(default_factory=dict)
    # What it gave for the last of its turns that the user sees, even if that was edited or cut.
    # The files of a branch start from there.
    parent_handle: Json = field(default_factory=dict)
    # This turn's number in it, from 1.
    turn: int = 1
    # The id of the turn's reply.
    reply: str = ""

    def new_uuid(self, *purpose: str) -> str:
        """An id that no other turn has, in the form that some backends insist on."""
        digits = sha256(repr((self.reply, *purpose)).encode()).hexdigest()
        return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"
