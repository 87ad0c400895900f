"""A folder, a home and a sandbox for each session of a coding agent. Calls here block."""
