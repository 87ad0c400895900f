"""OpenAI's chat completions, towards clients and upstreams."""

NAME = "openai"
