"""Open WebUI: its view, and the settings that connect it."""
