"""One reply from end to end, without I/O: the upstream's bytes go in and the client's come out.

Every way in which a reply can end goes through `_end`. It releases held text and closes open
cards, so that no view has to remember to.
"""

from collections.abc import Callable

from toolcards.history.memory import KeptBlock
from toolcards.jsontext import load_object, loads
from toolcards.markup.scanner import Piece, Scanner
from toolcards.model.cards import CLIENT, CallUpdate, Ledger
from toolcards.model.events import (
    Block,
    CardUpdate,
    End,
    Failure,
    Flush,
    Passthrough,
    Report,
    Text,
    UpstreamEvent,
)
from toolcards.model.limits import Limits
from toolcards.protocols import sse
from toolcards.protocols.decoder import Reader, invalid
from toolcards.protocols.encoder import Writer
from toolcards.protocols.openai_chat.chunks import without_text

_CUT = Failure("upstream_cut", "The upstream closed the connection before the reply was complete.")


class Choice:
    __slots__ = ("blocks", "ledger", "scanner")

    def __init__(self, scanner: Scanner, ledger: Ledger) -> None:
        self.scanner = scanner
        self.ledger = ledger
        self.blocks: list[KeptBlock] = []


class Pipeline:
    __slots__ = (
        "_decoder",
        "_limits",
        "_mint",
        "_reader",
        "choices",
        "closing",
        "end",
        "updates",
        "writer",
    )

    def __init__(
        self, reader: Reader, writer: Writer, limits: Limits, mint: Callable[[], str]
    ) -> None:
        self.writer = writer
        self.choices: dict[int, Choice] = {}
        # Card changes that the caller has not collected yet.
        self.updates: list[CardUpdate] = []
        # Once `end` is set, `closing` holds the final frames. They are returned by no method, so
        # that the caller can store the reply before it sends them.
        self.end: End | None = None
        self.closing = b""
        self._reader = reader
        self._limits = limits
        self._mint = mint
        self._decoder = sse.Decoder(limits.frame_bytes)
        self._choice(0)

    def feed(self, data: bytes) -> bytes:
        try:
            frames = self._decoder.feed(data)
        except sse.FrameTooLargeError as error:
            return self._read(error.frames) + self.finish(self.too_large())
        if len(frames) == 1 and self.end is None:
            return self._write(self._reader.read(*frames[0]))
        return self._read(frames)

    def feed_whole(self, body: bytes) -> bytes:
        """Take a reply that came as one JSON document."""
        if len(body) > self._limits.frame_bytes:
            return self.finish(self.too_large())
        if (reply := load_object(body)) is None:
            return self.finish(invalid("a body that is neither an event stream nor a JSON object"))
        return self._write(self._reader.read_whole(reply))

    def finish(self, failure: Failure | None = None) -> bytes:
        """End the reply because no more will be fed. That is a cut, unless it was complete."""
        whole = [
            frame
            for frame in self._decoder.finish()
            if frame[1].strip() == b"[DONE]" or load_object(frame[1]) is not None
        ]
        out = self._read(whole)
        if self.end is not None:
            return out
        if self._reader.complete and not (failure and failure.code == "internal_error"):
            return out + self._write(self._reader.close())
        return out + self._write(self._reader.close(failure or _CUT))

    def too_large(self) -> Failure:
        message = f"The upstream sent a frame over limits.frame_bytes ({self._limits.frame_bytes})."
        return Failure("frame_too_large", message)

    def _read(self, frames: list[sse.Frame]) -> bytes:
        read, write = self._reader.read, self._write
        return b"".join([write(read(*frame)) for frame in frames if self.end is None])

    def _choice(self, index: int) -> Choice:
        if index not in self.choices:
            scanner = Scanner(self._reader.grammar, self._limits.markup_chars)
            self.choices[index] = Choice(scanner, Ledger(self._mint, self._limits.cards_per_reply))
        return self.choices[index]

    def _write(self, events: list[UpstreamEvent]) -> bytes:
        if len(events) == 1 and type(events[0]) is Text:
            return self._text(events[0])
        return b"".join([self._event(event) for event in events if self.end is None])

    def _event(self, event: UpstreamEvent) -> bytes:
        match event:
            case Text():
                return self._text(event)
            case Passthrough():
                return self.writer.other(event)
            case Report(update, index):
                return self._pieces(self._choice(index).scanner.report(update), index)
            case Flush(index):
                return self._pieces(self._choice(index).scanner.finish(), index)
            case Block(block):
                choice = self.choices[0]
                choice.blocks.append(
                    KeptBlock(choice.ledger.anchor, len(choice.ledger.cards), block)
                )
                return b""
            case End():
                return self._end(event)

    def _text(self, event: Text) -> bytes:
        choice = self.choices.get(event.choice) or self._choice(event.choice)
        scanner, text = choice.scanner, event.text
        if not (text and scanner.plain) or scanner.notable(text):
            pieces = scanner.feed(text)
            if pieces != [text]:
                rest = without_text(loads(event.frame[6:])) if event.frame else event.rest
                before = self.writer.other(Passthrough(rest)) if rest else b""
                return before + self._pieces(pieces, event.choice)
        choice.ledger.pieces.append(text)
        return self.writer.text(event)

    def _pieces(self, pieces: list[Piece], index: int) -> bytes:
        ledger = self.choices[index].ledger
        out = []
        for piece in pieces:
            if isinstance(piece, CallUpdate) and ledger.accepts(piece):
                if noted := ledger.note(piece):
                    out.append(self._card(CardUpdate(*noted, index)))
            elif text := piece if isinstance(piece, str) else piece.raw:
                ledger.pieces.append(text)
                out.append(self.writer.text(Text(text, index)))
        return b"".join(out)

    def _card(self, update: CardUpdate) -> bytes:
        self.updates.append(update)
        if update.card.dialect == CLIENT:
            return self.writer.client_call(update.card)
        return self.writer.card(update)

    def _end(self, end: End) -> bytes:
        out = []
        for index, choice in self.choices.items():
            out.append(self._pieces(choice.scanner.finish(), index))
            out += (self._card(CardUpdate(card, False, index)) for card in choice.ledger.close())
            out += (
                self.writer.never_ran(CardUpdate(card, False, index))
                for card in choice.ledger.cards
                if card.state == "pending" and card.dialect != CLIENT
            )
        self.end = end
        self.closing = self.writer.end(end)
        return b"".join(out)
