"""The graphs that LangGraph's own server and its AG-UI adapter both serve."""

import tools
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

model = ChatOpenAI(model="scripted", stream_usage=True)


@tool
async def get_weather(city: str) -> str:
    """Tell the weather in a city."""
    try:
        return await tools.get_weather(city)
    except LookupError as error:
        raise ToolException(str(error)) from error


get_weather.handle_tool_error = True
helper = create_agent(model, [get_weather], name="helper")


@tool
async def delegate(task: str) -> str:
    """Hand a task to a sub-agent."""
    state = await helper.ainvoke({"messages": [{"role": "user", "content": task}]})
    return state["messages"][-1].content


def agent(checkpointer=None):
    return create_agent(
        model,
        [get_weather, tools.wait, tools.send, delegate],
        middleware=[HumanInTheLoopMiddleware({"send": True})],
        checkpointer=checkpointer,
    )


def nested(checkpointer=None):
    """A node whose model call is not meant for the user, then the agent as a sub-graph."""

    async def route(state):
        await model.ainvoke("do:route")

    graph = StateGraph(MessagesState).add_sequence([("route", route), ("worker", agent())])
    return graph.add_edge(START, "route").compile(checkpointer)


def question(checkpointer=None):
    """An interrupt that is no tool approval, then a message that no model wrote."""

    def ask(state):
        city = interrupt({"question": "Which city?"})
        return {"messages": [AIMessage(f"You chose {city}.")]}

    return StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile(checkpointer)


def per_call(checkpointer=None):
    asking = HumanInTheLoopMiddleware({"send": True}, interrupt_mode="per_call")
    own = [get_weather, tools.send]
    return create_agent(model, own, middleware=[asking], checkpointer=checkpointer)


def confirm(checkpointer=None):
    """It takes any true value for yes, and asks for a boolean only if the user says "typed"."""

    async def ask(state):
        schema = {"type": "boolean"} if "typed" in state["messages"][-1].text else None
        agreed = interrupt("Send it?", response_schema=schema)
        return {"messages": [AIMessage(await tools.send("sam") if agreed else "Not sent.")]}

    return StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile(checkpointer)


def summary(checkpointer=None):
    brief = SummarizationMiddleware(model, trigger=("messages", 3), keep=("messages", 1))
    return create_agent(model, [get_weather], middleware=[brief], checkpointer=checkpointer)


# The server brings its own checkpointer.
served_per_call, served_confirm, served_summary = per_call(), confirm(), summary()
served_paused = create_agent(model, [tools.send], interrupt_before=["tools"])
served_agent, served_nested, served_question = agent(), nested(), question()
