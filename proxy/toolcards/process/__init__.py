"""Putting the proxy together, and running it as one process or several."""
