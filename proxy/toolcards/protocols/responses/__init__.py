"""OpenAI's Responses API, towards upstreams."""

NAME = "responses"
