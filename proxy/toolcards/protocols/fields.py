"""Reading the fields of a request, with errors that say which one is wrong."""

from toolcards.jsontext import Json, objects, string
from toolcards.model.request import Incoming, bad_request, checked_id


def listed(holder: Json, key: str, where: str = "") -> list[tuple[str, Json]]:
    """The objects in a list, each with its path for error messages. The list may be absent."""
    value, path = holder.get(key), f"{where}.{key}".lstrip(".")
    if value is not None and not (isinstance(value, list) and len(objects(value)) == len(value)):
        raise bad_request(f"`{path}` must be a list of objects.")
    return [(f"{path}[{number}]", item) for number, item in enumerate(value or ())]


def required(holder: Json, key: str, where: str) -> str:
    if not string(holder, key):
        raise bad_request(f"`{where}.{key}` must be a string that is not empty.")
    return string(holder, key)


def checked_messages(body: Json) -> list[Json]:
    messages = body.get("messages")
    if not isinstance(messages, list) or not messages:
        raise bad_request("`messages` must be a list with at least one message.")
    for number, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise bad_request(f"`messages[{number}]` must be an object with a `role`.")
    return messages


def model_in_body(incoming: Incoming) -> str:
    model = incoming.body.get("model") or incoming.default_model
    if not (model and isinstance(model, str)):
        raise bad_request("The request names no `model`, and no `default_model` is configured.")
    return checked_id("model", model)


def model_in_url(incoming: Incoming) -> str:
    if not (model := incoming.query.get("model") or incoming.default_model):
        raise bad_request("Add `?model=` to the URL, or set `default_model` in the config.")
    return checked_id("model", model)


def wants_stream(body: Json) -> bool:
    if not isinstance(body.get("stream"), bool | None):
        raise bad_request("`stream` must be true or false.")
    return bool(body.get("stream"))
