"""LangGraph's own server, towards upstreams."""

NAME = "langgraph"
