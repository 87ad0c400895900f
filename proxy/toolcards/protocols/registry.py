"""Every protocol. One has an API towards upstreams, a view towards clients, or both."""

from toolcards.protocols.acp.api import AcpApi
from toolcards.protocols.ag_ui.api import RunApi
from toolcards.protocols.ag_ui.view import AgUiView
from toolcards.protocols.ai_sdk.view import AiSdkView
from toolcards.protocols.anthropic.api import MessagesApi
from toolcards.protocols.anthropic.view import AnthropicView
from toolcards.protocols.api import Api
from toolcards.protocols.langgraph.api import GraphApi
from toolcards.protocols.openai_chat.api import ChatApi
from toolcards.protocols.responses.api import ResponsesApi
from toolcards.protocols.responses.view import ResponsesView
from toolcards.protocols.view import View

_SIDES: tuple[Api | View, ...] = (
    ChatApi(),
    MessagesApi(),
    ResponsesApi(),
    RunApi(),
    GraphApi(),
    AcpApi(),
    AnthropicView(),
    AiSdkView(),
    AgUiView(),
    ResponsesView(),
)

APIS = {side.name: side for side in _SIDES if isinstance(side, Api)}
# The views of chat completions are in `clients`.
PROTOCOL_VIEWS = tuple(side for side in _SIDES if isinstance(side, View))
