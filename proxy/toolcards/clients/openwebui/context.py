"""What Open WebUI puts before a user's words: a list of their files, and excerpts of those.

The excerpts come in a prompt that the admin can reword. It goes before the last message of every
request, or in a message of its own if the request ends in a tool's result. The backend gets all of
it, but it is no part of what the user said.
"""

import re
from collections.abc import Iterator

from toolcards.model.messages import Attachment, Message, Text
from toolcards.model.request import Request

_SOURCE, _SOURCE_END = "<source id=", "</source>"
_PROMPT_END = re.compile(r"\s*(?:</context>\s*)?(?:<user_query>.*?</user_query>\s*)?", re.DOTALL)
_FILES = re.compile(r"<attached_files>\s*(?:<file [^\n]*/>\s*)+</attached_files>\s*")
# It escapes nothing, so a name reaches to the end of its line.
_FILE = re.compile(
    r'<file type="file" id="([\w-]+)"(?: url="[^"]*")?(?: content_type="([^"]*)")? name="(.*)"/>'
)


def peel(request: Request, *, after_answer: bool) -> None:
    """`after_answer` says that the last message comes straight after a press on a button."""
    for message in request.messages:
        if isinstance(message, Message) and message.role == "user":
            texts = [part.text for part in message.parts if isinstance(part, Text)]
            if (own := list(map(_own_words, texts))) != texts:
                message.written = "".join(own)
                message.kept_files = [file for text in texts for file in _files_in(text)]
    last = request.messages[-1]
    request.adds_context = isinstance(last, Message) and _SOURCE in last.text
    # However the prompt is worded, the user has had no chance to write since.
    if isinstance(last, Message) and request.adds_context and after_answer:
        last.written = ""


def _files_in(text: str) -> Iterator[Attachment]:
    """An image is in the list too, and comes whole."""
    listed = _FILES.search(_after_excerpts(text))
    for file_id, media_type, name in _FILE.findall(listed[0]) if listed else ():
        if not media_type.startswith("image/"):
            yield Attachment("file", name=name, file_id=file_id)


def _after_excerpts(text: str) -> str:
    if _SOURCE in text and _SOURCE_END in text:
        return _PROMPT_END.sub("", text.rpartition(_SOURCE_END)[2], count=1)
    return text


def _own_words(text: str) -> str:
    text = _after_excerpts(text)
    files = _FILES.search(text)
    # A message that has only files is known by their list.
    return (text[files.end() :] or files[0]) if files else text
