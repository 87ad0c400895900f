"""A coding agent as a child process that speaks ACP."""
