"""The text of a run's messages, each said once however often and in whatever form it comes."""


class Texts:
    """A message that has ended, or came whole in a snapshot, may be streamed again.

    Its pieces are then held for as long as they repeat it.
    """

    def __init__(self) -> None:
        self.said: dict[str, list[str]] = {}
        self.ended: set[str] = set()
        # The message that seems to come again, its text, and how much of that has come.
        self._again: tuple[str, str, int] | None = None

    @property
    def holding(self) -> bool:
        return self._again is not None

    def of(self, message_id: str) -> str:
        return "".join(self.said.get(message_id, ()))

    def all(self) -> str:
        return "".join(map(self.of, self.said))

    def add(self, message_id: str, piece: str) -> str:
        """What is new. Call `release` before a piece of another message."""
        if message_id in self.ended:
            _, text, matched = self._again or (message_id, self.of(message_id), 0)
            if text.startswith(piece, matched) and matched + len(piece) < len(text):
                self._again = message_id, text, matched + len(piece)
                return ""
            piece, self._again = (text[:matched] + piece).removeprefix(text), None
            self.ended.discard(message_id)
        self.said.setdefault(message_id, []).append(piece)
        return piece

    def release(self, unless: str | None = None) -> tuple[str, str]:
        """The message and the text that was held, which has turned out to be no repeat."""
        if not self._again or self._again[0] == unless:
            return "", ""
        (message_id, text, matched), self._again = self._again, None
        self.said[message_id].append(text[:matched])
        return message_id, text[:matched]

    def missing(self, message_id: str, text: str, *, ids_match: bool) -> str:
        """What a snapshot has of a message beyond the stream. Some give it another id."""
        if message_id in self.said:
            said = self.of(message_id)
            rest = text[len(said) :] if text.startswith(said) else ""
        elif ids_match:
            rest = "" if text in map(self.of, self.said) else text
        else:
            rest = "" if text.strip() in self.all() else text
        if rest:
            self.said.setdefault(message_id, []).append(rest)
            self.ended.add(message_id)
        return rest
