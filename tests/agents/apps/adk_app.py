"""A Google ADK agent behind AG-UI, with memory by thread."""

import tools
from ag_ui_adk import ADKAgent, add_adk_fastapi_endpoint
from fastapi import FastAPI
from google.adk.agents import LlmAgent
from google.adk.apps import App, ResumabilityConfig
from google.adk.tools import FunctionTool


async def get_weather(city: str) -> str | dict:
    """Tell the weather in a city."""
    try:
        return await tools.get_weather(city)
    except LookupError as error:  # in ADK, an exception ends the run
        return {"status": "error", "error_message": str(error)}


app = FastAPI()


def serve(path, **options):
    own = [get_weather, tools.wait, FunctionTool(tools.send, require_confirmation=True)]
    agent = LlmAgent(name="agent", model="gemini-2.5-flash", tools=own)
    resumable = ResumabilityConfig(is_resumable=True)
    served = App(name=path[1:], root_agent=agent, resumability_config=resumable)
    add_adk_fastapi_endpoint(app, ADKAgent.from_app(served, user_id="user", **options), path=path)


serve("/agui")
# By default the adapter asks only with a call of `adk_request_confirmation`.
serve("/outcome", emit_interrupt_outcome=True)
