"""A Strands agent behind AG-UI."""

import tools
from ag_ui_strands import StrandsAgent, StrandsAgentConfig, ToolBehavior, create_strands_app
from strands import Agent, tool
from strands.models.openai import OpenAIModel

agent = Agent(
    model=OpenAIModel(model_id="scripted"),
    tools=[tool(tools.get_weather), tool(tools.wait), tool(tools.send)],
    callback_handler=None,
)
config = StrandsAgentConfig(tool_behaviors={"send": ToolBehavior(interrupt_on_call=True)})
app = create_strands_app(StrandsAgent(agent=agent, name="agent", config=config), "/agui")
