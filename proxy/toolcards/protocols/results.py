"""A call's result as text and files, from the content blocks of any protocol."""

from typing import Any

from toolcards.jsontext import Json, as_text, member, objects, string, well_formed
from toolcards.model.cards import ResultFile
from toolcards.protocols.attachments import data_url, split_data_url

_TEXT = ("text", "input_text", "output_text")
_IMAGE = ("image", "image_url", "input_image")
_OTHER_MEDIA = ("audio", "video", "document", "file", "input_file", "resource", "resource_link")


def read_result(content: Any) -> tuple[str, tuple[ResultFile, ...]]:
    """Anything but text and blocks is given as JSON."""
    blocks = objects(content)
    if blocks != content or not all(string(block, "type") for block in blocks):
        return well_formed("" if content is None else as_text(content)), ()
    texts, files = [], []
    for block in blocks:
        if block["type"] in _TEXT or "text" in member(block, "resource"):
            texts.append(string(block, "text") or string(member(block, "resource"), "text"))
        elif block["type"] in (*_IMAGE, *_OTHER_MEDIA):
            files.append(_file(block))
        else:
            texts.append(as_text(block))
    return well_formed("\n".join(texts)), tuple(files)


def _file(block: Json) -> ResultFile:
    inner = member(block, "source") or member(block, "resource") or member(block, "image_url")
    fields = {**block, **inner}

    def first(*keys: str) -> str:
        return well_formed(next(filter(None, (string(fields, key) for key in keys)), ""))

    is_image = block["type"] in _IMAGE
    media_type = first("mimeType", "mime_type", "media_type")
    address = first("url", "uri", "image_url", "file_url")
    data = first("data", "base64", "blob", "file_data")
    if inner.get("type") == "url":
        address = address or first("value")
    elif inner.get("type") == "data":
        data = first("value")
    url = data or address
    if data and not data.startswith("data:"):
        url = data_url(
            media_type or ("image/png" if is_image else "application/octet-stream"), data
        )
    media_type = media_type or (split_data_url(url) or ("",))[0]
    in_address = "" if address.startswith("data:") else address.partition("?")[0].rpartition("/")[2]
    return ResultFile(
        first("name", "filename") or in_address or ("image" if is_image else "file"),
        media_type or ("image/*" if is_image else "application/octet-stream"),
        url,
    )
