"""A new turn, as `AcpApi` hands it to `backends.acp`."""

from msgspec import Struct

from toolcards.jsontext import Json


class Upload(Struct):
    """An attached file. It has its `data`, or else the client keeps it under `file_id`."""

    # The same for the same file in every request.
    key: str
    name: str
    data: bytes = b""
    file_id: str = ""
    # Whether it came with the newest message.
    is_new: bool = True


class Job(Struct, kw_only=True):
    turn: str
    user: str
    # What a new session takes its files from, and what its branches have in common.
    parent: Json
    chat: str
    # The system prompt, if the session lacks it, and its hash.
    instructions: str
    instructions_hash: str
    blocks: list[Json]
    # Whether the blocks begin with the conversation so far.
    has_recap: bool
    uploads: list[Upload]
    # The user's own words, if they may be a command.
    command: str
    # What follows the agent's name in the name of the model, and the reasoning effort.
    choice: str
    effort: str
