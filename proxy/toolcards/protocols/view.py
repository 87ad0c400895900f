"""The side of a protocol that faces clients."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from toolcards.jsontext import Json
from toolcards.model.request import Incoming, Request
from toolcards.protocols.encoder import Encoder, EncoderOptions


class View(ABC):
    """Loads one kind of client's requests, and encodes the replies for it."""

    name: str
    protocol: str
    # Its route below the base URL `/<name>/v1`, or else its own path.
    route = "chat/completions"
    path = ""
    # The upstream APIs that have this route too. If any are named, the view is also at
    # `/v1/<route>` for an upstream of any other.
    served_by: tuple[str, ...] = ()
    # The route at which its clients ask for a count of tokens, if they can.
    count_path = ""

    @abstractmethod
    def load_request(self, incoming: Incoming) -> Request: ...

    @abstractmethod
    def encoder(self, request: Request, options: EncoderOptions) -> Encoder: ...

    def answer_task(self, request: Request) -> str:
        """The answer to a title request or the like, made without a model."""
        return ""

    def sample_request(self) -> Request:
        """A request such as this view's client sends, for replaying a reply without one."""
        return Request(protocol=self.protocol, model="replay", stream=True)

    def error(self, status: int, code: str, message: str) -> Json:
        """The body of an error response that the proxy itself gives."""
        return error_body(code, message)

    def dump_models(self, models: list[Json], headers: Mapping[str, str]) -> Json | None:
        """The list of models, if the headers show a client of this view with a form of its own."""
        return None


def error_body(code: str, message: str) -> Json:
    return {"error": {"message": message, "type": "toolcards_error", "code": code}}
