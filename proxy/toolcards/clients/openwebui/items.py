"""A card as the output items of Open WebUI. Half a surrogate pair in one would lose its frame."""

import re
from base64 import b64decode

from toolcards.clients.labels import file_paragraph
from toolcards.clients.openwebui.base import image_entry, is_inline_image
from toolcards.jsontext import Json, as_text, well_formed
from toolcards.markup.markdown import fenced_block
from toolcards.model.cards import Card, ResultFile
from toolcards.protocols.attachments import split_data_url

_LONG_RESULT = 4096
_DROPPED = "The result is over Open WebUI's CHAT_STREAM_RESPONSE_CHUNK_MAX_BUFFER_SIZE."
_CALL_SHOWN = 1000
_LINE_SHOWN = 80
_LONGEST_TEXT_FILE = 16_000
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def open_call(card: Card, label: str) -> Json:
    """`status` is that of the arguments: "completed" spins as executing until there is an output.

    "pending" would offer a button that runs the call. A partial output would turn the card green,
    so live output stands in the name and the arguments. An open call is in no history.
    """
    status = "completed" if card.state == "running" else "in_progress"
    output = _TERMINAL_CODE.sub("", card.progress or "").strip()
    if not output:
        return _call(card, label, as_text(card.input), status)
    # Arguments that are not JSON keep their line ends.
    shown = f"{card.call[:_CALL_SHOWN]}\n\n{output}"
    return _call(card, f"{label} · {output.splitlines()[-1][:_LINE_SHOWN]}", shown, status)


def closed_call(card: Card, label: str) -> Json:
    return _call(card, label, as_text(card.input), _final_status(card))


def slot(card: Card) -> Json:
    """An unseen place for the result. A call apart from its result drops out of the history."""
    return {"type": "pending_tool_result", "id": f"fco_{card.id}"}


def withdrawn(card: Card) -> Json:
    """An unseen item in the place of the call."""
    return {**slot(card), "id": f"fc_{card.id}"}


def outputs(card: Card) -> list[Json]:
    """Each replaces the one before. Open WebUI drops a line over its size limit, and would run a
    call that was left without an output.
    """
    whole = _output(card, card.outcome)
    steps = [_output(card, _DROPPED), whole] if len(card.outcome) > _LONG_RESULT else [whole]
    if images := [image_entry(file) for file in card.attachments if is_inline_image(file)]:
        steps.append({**whole, "files": images})
    return steps


def file_note(card: Card) -> Json:
    """An item of a type that Open WebUI does not know shows its text, and is in no history."""
    text = "".join(map(_file_text, card.attachments))
    return {
        "type": "open_webui:toolcards_files",
        "id": f"files_{card.id}",
        "content": [{"type": "output_text", "text": well_formed(text)}],
    }


def _file_text(file: ResultFile) -> str:
    """Open WebUI opens no data URL, so a short text file is shown whole."""
    media_type, data = split_data_url(file.url) or ("", "")
    is_text = media_type.startswith("text/") or media_type == "application/json"
    if is_text and len(data) <= _LONGEST_TEXT_FILE:
        try:
            return file_paragraph(file, shown=True) + fenced_block(b64decode(data).decode())
        except ValueError:
            pass
    return file_paragraph(file, shown=is_inline_image(file))


def _final_status(card: Card) -> str:
    """Never "incomplete", which gets a green tick."""
    if card.approval == "denied":
        return "rejected"
    return "completed" if card.state == "success" else "failed"


def _call(card: Card, name: str, arguments: str, status: str) -> Json:
    return {
        "type": "function_call",
        "id": f"fc_{card.id}",
        "call_id": card.id,
        "name": well_formed(name),
        "arguments": well_formed(arguments),
        "status": status,
    }


def _output(card: Card, text: str) -> Json:
    return {
        "type": "function_call_output",
        "id": f"fco_{card.id}",
        "call_id": card.id,
        # A plain string here breaks the chat for good.
        "output": [{"type": "input_text", "text": well_formed(text)}],
        "status": _final_status(card),
    }
