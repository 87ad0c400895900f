"""The graphs behind the AG-UI adapter, with memory by thread."""

import graphs
from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint
from fastapi import FastAPI
from langgraph.checkpoint.memory import InMemorySaver

app = FastAPI()


def serve(path, build, **options):
    agent = LangGraphAgent(name=build.__name__, graph=build(InMemorySaver()), **options)
    add_langgraph_fastapi_endpoint(app, agent, path)


serve("/agui", graphs.agent)
serve("/nested", graphs.nested)
serve("/question", graphs.question)
serve("/per_call", graphs.per_call)
serve("/confirm", graphs.confirm)
serve("/summary", graphs.summary)
# By default the adapter tells of an interrupt only in a CUSTOM event.
serve("/outcome", graphs.agent, emit_interrupt_outcome=True)
