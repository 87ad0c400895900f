"""An app of the OpenAI Agents SDK that allows what is asked, and then says one more thing."""

import sys

from agents import Agent, HostedMCPTool, Runner, set_tracing_disabled

set_tracing_disabled(True)
cards = HostedMCPTool(
    tool_config={"type": "mcp", "server_label": "toolcards"},
    on_approval_request=lambda request: {"approve": True},
)
agent = Agent(name="App", model=sys.argv[1], tools=[cards])
first = Runner.run_sync(agent, sys.argv[2])
second = Runner.run_sync(agent, sys.argv[3], previous_response_id=first.last_response_id)
print(first.final_output.strip(), second.final_output)
