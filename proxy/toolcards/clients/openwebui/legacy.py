"""Cards for Open WebUI before 0.11.4: a `<details>` block in the text for each finished call.

Text cannot be updated, so a call is written once, when it ends. The block carries the card's id,
and in a history it becomes the call and result that a later release would have sent.
"""

import re

from toolcards.clients.labels import file_paragraph
from toolcards.clients.openwebui.base import BaseEncoder, image_entry, is_inline_image
from toolcards.display.plaintext import result_text
from toolcards.jsontext import Json, as_text, dumps, load_object, string, well_formed
from toolcards.markup.html import escape, unescape
from toolcards.model.cards import FINAL, Card, ResultFile
from toolcards.model.events import CardUpdate
from toolcards.protocols.encoder import EncoderOptions

# These releases send the whole reply to the browser again with every delta.
_LONGEST_RESULT = 20_000
_MOST_IMAGE_CHARS = 1024 * 1024
# In 0.6, a line of more than 128 KiB ends the stream.
_LONGEST_DELTA = 8192

_WORDS = {"error": " (failed)", "interrupted": " (interrupted)", "pending": " (not run)"}
# 0.6 renders the name as Markdown, and no release decodes entities in it.
_NOT_IN_NAME = re.compile(r"(?!: )[^\w ().,/=+…\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}-]")
# Open WebUI acts on these anywhere in a reply: as line ends, variables, formulas or a thought.
_ACTIVE = re.compile(r"[\n\r\u2028\u2029$`◁]|\{(?=\{)")
_BLOCK = re.compile(
    r'<details id="(call_tc_[A-Za-z0-9]{24})" type="tool_calls"([^<>]*)>'
    r"\s*<summary>[^<]*</summary>\s*</details>"
)
_ATTRIBUTE = re.compile(r' (\w+)="([^"]*)"')


class LegacyEncoder(BaseEncoder):
    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options)
        self._running: set[str] = set()
        self._image_room = _MOST_IMAGE_CHARS

    def card(self, update: CardUpdate) -> bytes:
        card = update.card
        label = self.label(card)
        block = self._write(card, label, update.choice) if card.state in FINAL else b""
        was_busy = bool(self._running)
        (self._running.add if card.state == "running" else self._running.discard)(card.id)
        return block + (self._status() if was_busy != bool(self._running) else b"")

    def never_ran(self, update: CardUpdate) -> bytes:
        return self._write(update.card, self.label(update.card), update.choice)

    def suspended(self, update: CardUpdate) -> bytes:
        return b""

    def _status(self) -> bytes:
        """A line above the reply. One that is not `done` would go on shimmering after Stop."""
        status = {"description": "Waiting for a tool", "done": True, "hidden": not self._running}
        event = {"type": "status", "data": status}
        return self.frame({}, event=event) if self.options.stream else b""

    def _write(self, card: Card, label: str, choice: int) -> bytes:
        images = [file for file in card.attachments if self._takes(file)]
        page = self.pages[choice]
        out = self.insert(page.open_block(), choice)
        # The block is not noted as shown, since it is no text by the time that it is back.
        block = _block(card, label, images)
        for at in range(0, len(block), _LONGEST_DELTA):
            out += self.frame({"content": block[at : at + _LONGEST_DELTA]}, choice)
        notes = (file_paragraph(file, shown=file in images) for file in card.attachments)
        return out + self.insert("\n\n" + "".join(notes), choice)

    def _takes(self, file: ResultFile) -> bool:
        if fits := is_inline_image(file) and len(file.url) <= self._image_room:
            self._image_room -= len(file.url)
        return fits


def _block(card: Card, label: str, images: list[ResultFile]) -> str:
    """A block that starts with `type` would come back as nothing but its result."""
    result = result_text(card.input, card.outcome)
    if (more := len(result) - _LONGEST_RESULT) > 0:
        result = f"{result[:_LONGEST_RESULT]}\n[{more:,} more characters]"
    attributes = {
        "id": card.id,
        "type": "tool_calls",
        "done": "true",
        "name": _NOT_IN_NAME.sub("_", label) + _WORDS.get(card.state, ""),
        "tool": card.name,
        "status": "completed" if card.state == "success" else "failed",
        "arguments": as_text(card.input),
        "result": dumps(well_formed(result)).decode(),
        "files": as_text(list(map(image_entry, images))) if images else "",
    }
    spelled = " ".join(f'{key}="{_escaped(value)}"' for key, value in attributes.items() if value)
    return f"<details {spelled}>\n<summary>Tool Executed</summary>\n</details>"


def _escaped(value: str) -> str:
    return _ACTIVE.sub(lambda match: f"&#{ord(match[0])};", escape(well_formed(value)))


def as_calls(message: Json) -> list[Json]:
    """The messages that stand for this one, with a call and its result in place of each block."""
    *parts, rest = _BLOCK.split(string(message, "content"))
    if not parts or message["role"] != "assistant":
        return [message]
    messages: list[Json] = []
    for text, card_id, spelled in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        said = {key: unescape(value) for key, value in _ATTRIBUTE.findall(spelled)}
        function = {"name": said.get("tool", ""), "arguments": said.get("arguments", "{}")}
        call = {"id": card_id, "type": "function", "function": function}
        result = string(load_object(f'{{"text":{said.get("result")}}}') or {}, "text")
        failed = {"is_error": True} if said.get("status") == "failed" else {}
        messages += (
            {"role": "assistant", "content": text, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": card_id, "content": result, **failed},
        )
    return [*messages, {**message, "content": rest}]
