"""Telling what is new in a stream from what it has said before.

A message's text comes up to three times: in deltas, in its finished item and in the final response.
Servers leave out any of these, and gateways send frames twice or give one item several ids.
"""

_FRAMES_KEPT = 64


class Frames:
    """A frame is a repeat if it has the number and the bytes of a recent one."""

    def __init__(self) -> None:
        self._hashes: dict[int, int] = {}
        self._numbered = True

    def is_repeat(self, number: int | None, data: bytes) -> bool:
        if number is None or not self._numbered:
            return False
        if number in self._hashes:
            # A server that gives two frames one number may also say one word twice under it.
            self._numbered = self._hashes[number] == hash(data)
            return self._numbered
        self._hashes[number] = hash(data)
        self._hashes.pop(number - _FRAMES_KEPT, None)
        return False


class Texts:
    """Compares whole messages with the deltas. It goes by the text, since indexes can differ."""

    def __init__(self) -> None:
        # The deltas that no whole message has accounted for yet.
        self.deltas: list[str] = []
        self._settled: list[str] = []

    def rest(self, whole: str) -> str:
        """What the deltas have not said of this message. If they said otherwise, they stand."""
        said = "".join(self.deltas)
        self.deltas = [said[len(whole) :]] if said.startswith(whole) else []
        self._settled.append(whole)
        return whole[len(said) :] if whole.startswith(said) else ""

    def has(self, whole: str) -> bool:
        """Whether the messages so far hold this text, in pieces or with other white space."""
        return "".join(whole.split()) in "".join("".join(self._settled).split())
