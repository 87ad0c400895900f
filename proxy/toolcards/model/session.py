"""A backend's memory of a conversation."""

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
    # This turn's number in it, from 1. It is 0 if the store could not tell.
    turn: int = 1
