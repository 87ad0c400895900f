"""The views for clients of chat completions, each with its client's quirks."""
