"""The values that every layer shares: requests, turns, events and cards."""
