"""The AG-UI protocol: a run's input, and its events."""

NAME = "ag-ui"
