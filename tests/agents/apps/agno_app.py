"""An Agno agent behind AG-UI, with memory by thread."""

import tools
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS
from agno.os.interfaces.agui import AGUI
from agno.tools import tool

agent = Agent(
    id="agent",
    model=OpenAIChat(id="scripted"),
    tools=[tools.get_weather, tools.wait, tool(requires_confirmation=True)(tools.send)],
    db=SqliteDb(db_file="agno.db"),
    add_history_to_context=True,
    num_history_runs=20,
    telemetry=False,
)
app = AgentOS(agents=[agent], interfaces=[AGUI(agent=agent)], telemetry=False).get_app()
