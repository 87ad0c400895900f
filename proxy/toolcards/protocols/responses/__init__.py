"""OpenAI's Responses API."""

NAME = "responses"
