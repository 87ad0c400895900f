"""The Agent Client Protocol, version 1, towards a coding agent."""

NAME = "acp"
