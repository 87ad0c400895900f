"""The reader for each API."""

from toolcards.model.request import Api
from toolcards.protocols.anthropic.decoder import MessagesReader
from toolcards.protocols.decoder import Reader
from toolcards.protocols.openai_chat.decoder import ChatReader

READERS: dict[Api, type[Reader]] = {"openai": ChatReader, "anthropic": MessagesReader}
