"""What an AG-UI client is to give back to the agent. It is kept in the reply's handle."""

from contextlib import suppress
from typing import Any

from jsonpatch import JsonPatchException, apply_patch
from jsonpointer import JsonPointerException

from toolcards.jsontext import Json, dumps, member, objects, string


class Memory:
    """Some servers merge a history by id, and those that keep nothing need all of this."""

    def __init__(self, handle: Json) -> None:
        self._handle = handle
        self._thoughts: dict[str, list[str]] = {}
        self._latest = ""
        self.has_streamed = False
        self._known = {string(one, "id") for one in objects(handle.get("reasoning"))}

    def note_id(self, kind: str, call_id: str, message_id: str) -> None:
        """The message that made a call ("said"), or that has its result ("results")."""
        if message_id:
            self._handle.setdefault(kind, {})[call_id] = message_id

    def note_inner(self, call_id: str) -> None:
        """This card is no call of the agent's own model, so it goes back in no history."""
        self._handle.setdefault("inner", {})[call_id] = True

    def note_encrypted(self, entity_id: str, holder: Json) -> None:
        if value := string(holder, "encryptedValue"):
            self._handle.setdefault("encrypted", {})[entity_id] = value

    def knows_thought(self, message_id: str) -> bool:
        return message_id in self._known

    def think(self, message_id: str, piece: str, *, streamed: bool = True) -> None:
        self.has_streamed |= streamed
        self._latest = message_id or self._latest
        if self._latest:
            self._known.add(self._latest)
            self._thoughts.setdefault(self._latest, []).append(piece)

    def place_thoughts(self, before: str) -> None:
        """The reasoning so far led to this call, or else to the closing message."""
        for message_id, pieces in self._thoughts.items():
            thought = {"id": message_id, "content": "".join(pieces), "before": before}
            self._handle.setdefault("reasoning", []).append(thought)
        self._thoughts.clear()

    @property
    def state(self) -> Any:
        return member(self._handle, "input").get("state", {})

    def set_state(self, state: Any) -> None:
        self._handle.setdefault("input", {})["state"] = state


def patched(document: Any, patch: Any, most_bytes: int) -> Any:
    """Changes the document. An operation that does not fit it is skipped."""
    for operation in objects(patch):
        # A few copies, each of the last, could fill all memory.
        if operation.get("op") == "copy" and len(dumps(document)) > most_bytes:
            continue
        with suppress(JsonPatchException, JsonPointerException, TypeError, LookupError, ValueError):
            document = apply_patch(document, [operation], in_place=True)
    return document
