"""The values that every layer shares: requests, messages, events and cards."""
