"""A pydantic-ai agent behind AG-UI. It keeps nothing between requests."""

import tools
from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, Tool
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.routing import Route


async def get_weather(city: str) -> str:
    """Tell the weather in a city."""
    try:
        return await tools.get_weather(city)
    except LookupError as error:
        raise ModelRetry(str(error)) from error


agent = Agent(
    "openai-chat:scripted",
    tools=[get_weather, tools.wait, Tool(tools.send, requires_approval=True)],
    output_type=[str, DeferredToolRequests],
)


async def run(request):
    return await AGUIAdapter.dispatch_request(request, agent=agent)


app = Starlette(routes=[Route("/agui", run, methods=["POST"])])
