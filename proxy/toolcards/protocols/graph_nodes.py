"""Whose words a LangGraph node's tokens are. Its server and its AG-UI adapter name nodes alike."""

from collections.abc import Collection

_TOOL_NODE = "tools:"
_HOOKS = (".before_agent", ".before_model", ".after_model", ".after_agent")


def is_middleware(node: str, internal_call: object) -> bool:
    """Whether a model works for a middleware, as it does to summarise or to choose tools."""
    return bool(internal_call) or node.endswith(_HOOKS)


class Subagents:
    """Which call a namespace runs within. A sub-agent is a graph or model inside the tool node."""

    def __init__(self, running: Collection[str]) -> None:
        """`running` is the decoder's own set of calls, which changes as it reads."""
        self._running = running
        self._parents: dict[str, str] = {}
        self._taken: set[str] = set()

    def parent(self, namespace: str, tool_call_id: str = "") -> str | None:
        """None for the agent itself, and empty for a sub-agent whose call is not known."""
        if _TOOL_NODE not in namespace:
            return None
        tasks = [level for level in namespace.split("|") if level.startswith(_TOOL_NODE)]
        if not tasks:
            return None
        if tasks[-1] not in self._parents:
            self._parents[tasks[-1]] = parent = tool_call_id or self._only_free_call()
            self._taken.add(parent)
        return self._parents[tasks[-1]]

    def _only_free_call(self) -> str:
        free = (call_id for call_id in self._running if call_id not in self._taken)
        first = next(free, "")
        return "" if next(free, "") else first
