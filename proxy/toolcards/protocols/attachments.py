"""Attachments, which every protocol carries as a URL or as base64."""

import re
from base64 import b64decode
from urllib.parse import unquote_to_bytes

from toolcards.model.messages import Attachment, Text
from toolcards.model.request import bad_request

_BASE64_URL = re.compile(r"data:([^;,]*)[^,]*;base64,")


def data_url(media_type: str, data: str) -> str:
    return f"data:{media_type};base64,{data}"


def split_data_url(url: str) -> tuple[str, str] | None:
    """The media type and the base64 text, or None for any other URL."""
    match = _BASE64_URL.match(url)
    return (match[1], url[match.end() :]) if match else None


def data_of(url: str) -> bytes:
    """The bytes of a data URL. Raises ValueError."""
    head, _, data = url.partition(",")
    return b64decode(data) if head.endswith(";base64") else unquote_to_bytes(data)


def attachment(url: str, media_type: str, name: str, where: str) -> Attachment | Text:
    """What an app attached. Model APIs refuse a file of text, and take its text."""
    media_type = media_type.partition(";")[0].lower()
    family, _, subtype = media_type.partition("/")
    if family == "image":
        return Attachment("image", url, name)
    as_file = Attachment("file", url, name or f"attachment.{subtype or 'bin'}")
    if url.startswith(("http://", "https://")):
        return as_file
    head, _, data = url.partition(",")
    if not head.startswith("data:"):
        raise bad_request(f"`{where}` must have a data, http or https URL.")
    encoded = head.endswith(";base64")
    if encoded and family == "audio":
        return Attachment("audio", data_url(media_type, data), as_file.name)
    if family != "text" and media_type != "application/json":
        return as_file
    try:
        text = data_of(url).decode(errors="replace")
    except ValueError:
        raise bad_request(f"`{where}` is not a valid data URL.") from None
    return Text(f"{name}:\n{text}" if name else text, file=as_file)
