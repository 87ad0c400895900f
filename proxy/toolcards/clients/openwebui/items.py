"""A card as the output items of Open WebUI. Half a surrogate pair in one would lose its frame."""

import re
from base64 import b64decode

from toolcards.clients.labels import file_paragraph, link
from toolcards.clients.openwebui.base import image_entry, is_inline_image
from toolcards.display.patches import changes_total
from toolcards.display.plaintext import call_block, result_text
from toolcards.display.text import (
    as_on_a_terminal,
    clip,
    count_lines,
    counted,
    last_line,
    one_line,
    uncoloured,
)
from toolcards.jsontext import Json, as_text, load_object, string, well_formed, without
from toolcards.markup.markdown import fenced_block
from toolcards.model.cards import OUTPUT_SO_FAR, Card, ResultFile
from toolcards.protocols.attachments import split_data_url

_LONG_RESULT = 4096
_DROPPED = "The result is over Open WebUI's CHAT_STREAM_RESPONSE_CHUNK_MAX_BUFFER_SIZE."
# A result that begins so makes its card red.
UNFINISHED = "Error: The call has no result. If the reply has stopped, the call was interrupted."
_FAILED_OPENING = re.compile(r"\s*+(?:error:|exception:|traceback|http error!)", re.IGNORECASE)
_CALL_SHOWN = 2000
_LINE_SHOWN = 80
_LONGEST_TEXT_FILE = 16_000
_DIFF_SHOWN = 30_000


def call(card: Card, label: str, *, closed: bool) -> Json:
    """An open call that is "completed" spins as executing until there is an output.

    "pending" would offer a button that runs the call.
    """
    status = "completed" if card.state == "running" else "in_progress"
    real = {"name": well_formed(card.name), "arguments": well_formed(as_text(card.input))}
    # Only arguments that are not JSON keep their line ends.
    block = call_block(card.input)
    return {
        "type": "function_call",
        "id": f"fc_{card.id}",
        "call_id": card.id,
        "name": label,
        "arguments": well_formed(block.text) if block else real["arguments"],
        "status": _final_status(card) if closed else status,
        # From 0.12 on, this is what a history has.
        "provider_function": real,
    }


def running(card: Card, saved: Json) -> Json:
    """An open call as the browser shows it. Under another `call_id` it has no output, and spins."""
    name, arguments = saved["name"], saved["arguments"]
    output = well_formed(as_on_a_terminal(card.progress or ""))
    if output or len(arguments) > _CALL_SHOWN:
        is_json = arguments == saved["provider_function"]["arguments"]
        text = well_formed(card.call[: _CALL_SHOWN + 1]) if is_json else arguments
        arguments = f"{clip(text, _CALL_SHOWN)}\n\n{output}".rstrip()
    if output:
        name += f" · {one_line(last_line(output), _LINE_SHOWN)}"
    shown = {"call_id": f"open_{card.id}", "name": name, "arguments": arguments}
    return without(saved, "provider_function") | shown


def unfinished(card: Card) -> Json:
    """The output that an open call has if the reply goes no further."""
    output = as_on_a_terminal(card.progress or "")
    return _output(card, UNFINISHED + (OUTPUT_SO_FAR + output if output else ""))


def no_output(card: Card) -> Json:
    """An unseen item in the place of the output."""
    return {"type": "pending_tool_result", "id": f"fco_{card.id}"}


def no_call(card: Card) -> Json:
    return {**no_output(card), "id": f"fc_{card.id}"}


def outputs(card: Card) -> list[Json]:
    """Each replaces the one before. Open WebUI drops a line over its size limit, and would run a
    call that was left without an output.
    """
    text = result_text(card.input, card.outcome)
    whole = _output(card, text)
    if card.state == "success" and _looks_failed(text):
        # A part of this type is shown and is in no history. This one is a word joiner.
        whole["output"].insert(0, {"type": "output_text", "text": "\u2060"})
    steps = [_output(card, _DROPPED), whole] if len(text) > _LONG_RESULT else [whole]
    if images := [image_entry(file) for file in card.attachments if is_inline_image(file)]:
        steps.append({**whole, "files": images})
    return steps


def notes(card: Card) -> list[Json]:
    """An item of a type that Open WebUI does not know shows its text, and is in no history."""
    if changes_total(card.name, card.input):
        text = _changes_text(card)
    else:
        text = "".join(map(_file_text, card.attachments))
    content = [{"type": "output_text", "text": well_formed(text)}]
    note = {"type": "open_webui:toolcards_files", "id": f"files_{card.id}", "content": content}
    return [note] if text else []


def _looks_failed(result: str) -> bool:
    """Whether Open WebUI would make a card red for this result, whatever its status."""
    if _FAILED_OPENING.match(result):
        return True
    said = load_object(result) if result.lstrip().startswith("{") else None
    return said is not None and (
        said.get("error") not in (None, "", False)
        or string(said, "status").strip().lower() in ("error", "failed")
        or said.get("success") is False
        or said.get("ok") is False
    )


def _changes_text(card: Card) -> str:
    """A card has no colours, so the start of the diff is also a code block below it."""
    whole = uncoloured(card.result or "").rstrip("\n")
    start = whole if len(whole) <= _DIFF_SHOWN else whole[:_DIFF_SHOWN].rpartition("\n")[0]
    text = fenced_block(start, "diff")
    if more := count_lines(whole) - count_lines(start):
        text += f"The card above has {counted(more, 'more line')}.\n\n"
    return text + " · ".join(link(file.title, file.url) for file in card.attachments) + "\n\n"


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


def _output(card: Card, text: str) -> Json:
    return {
        "type": "function_call_output",
        "id": f"fco_{card.id}",
        "call_id": card.id,
        # A plain string here breaks the chat for good.
        "output": [{"type": "input_text", "text": well_formed(text)}],
        "status": _final_status(card),
    }
