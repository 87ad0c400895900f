"""Open WebUI: its views, and the settings that connect it."""
