"""The card that ends a turn with the files that it changed. Its result is a unified diff."""

from collections.abc import Mapping
from typing import Any

CHANGES = "changes"


def changes_total(name: str, input: Mapping[str, Any]) -> str:
    """Such as "2 files, +10 -3". Empty for any other card."""
    is_changes = name == CHANGES and input.keys() == {"total", "files"}
    return str(input["total"]) if is_changes else ""
