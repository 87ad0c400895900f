"""LibreChat: its view, the relay, and the settings that connect it."""
