"""An agent of Microsoft's Agent Framework behind AG-UI."""

import tools
from agent_framework import Agent, tool
from agent_framework.ag_ui import add_agent_framework_fastapi_endpoint
from agent_framework.openai import OpenAIChatCompletionClient
from fastapi import FastAPI

client = OpenAIChatCompletionClient(model="scripted")
# Otherwise every failure reads "Error: Function failed."
client.function_invocation_configuration["include_detailed_errors"] = True
own = [tool(tools.get_weather), tool(tools.wait), tool(tools.send, approval_mode="always_require")]

app = FastAPI()
agent = Agent(name="agent", client=client, tools=own)
add_agent_framework_fastapi_endpoint(app, agent, "/agui", single_user=True)
