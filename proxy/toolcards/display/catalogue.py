"""The tools known by name: those of Claude Code, opencode, Aura, MindRoom and Hermes Agent.

Hermes sends no arguments, only a `label`, so that is the last choice for most subjects.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec

from toolcards.display import notes
from toolcards.display.model import Category

Output = Literal[
    "contents",
    "written",
    "edited",
    "deleted",
    "matches",
    "paths",
    "listing",
    "shell",
    "page",
    "hits",
    "todos",
    "notebook",
    "prose",
    "unknown",
]
"""What a tool returns when it works."""

PATH_KEYS = ("file_path", "path", "file_name", "filePath", "notebook_path", "label")


class Tool(msgspec.Struct, frozen=True):
    """The summary is the first template whose arguments are all given, then the note, if any."""

    category: Category
    output: Output
    templates: tuple[str, ...] = ()
    note: Callable[[Mapping[str, Any]], str] | None = None


UNKNOWN = Tool("other", "unknown")

_PATH = "{" + "|".join(PATH_KEYS) + "}"
_FOLDER = "{path|directory|directoryPath|label}"
_PATTERN = "{pattern|query|label}"
_PLACE = "{path|directory}"

_GROUPS = {
    "Read read read_file read_file_chunk": Tool(
        "file", "contents", (f"Reading {_PATH}",), notes.line_range
    ),
    "Write write write_file save_file": Tool(
        "file", "written", (f"Writing {_PATH}",), notes.length
    ),
    "create_file": Tool("file", "written", (f"Creating {_PATH}",), notes.length),
    "update_file": Tool("file", "edited", (f"Updating {_PATH}",), notes.length),
    "Edit MultiEdit edit edit_file replace_file_chunk patch": Tool(
        "file", "edited", (f"Editing {_PATH}",), notes.changes
    ),
    "apply_patch": Tool("file", "unknown", ("Editing {patchText|patch|input}", "Editing files")),
    "delete_file": Tool("file", "deleted", (f"Deleting {_PATH}",)),
    "LS ls list_files list_directory": Tool(
        "search", "listing", (f"Listing {_FOLDER}", "Listing files")
    ),
    "Glob glob find_files search_files": Tool(
        "search", "paths", (f"Finding {_PATTERN} in {_PLACE}", f"Finding {_PATTERN}")
    ),
    "Grep grep grep_search search_content": Tool(
        "search",
        "matches",
        (f'Searching for "{_PATTERN}" in {_PLACE}', f'Searching for "{_PATTERN}"'),
    ),
    "search_project": Tool("search", "unknown", ("{label}",)),
    "search_memories": Tool("search", "hits", ('Searching memory for "{query}"',)),
    "search_knowledge_base": Tool("search", "hits", ('Searching knowledge for "{query}"',)),
    "Bash bash run_shell_command terminal": Tool(
        "command", "shell", ("{description}", "Running {command|args|label}")
    ),
    "BashOutput check_shell_command": Tool("command", "shell", ("Checking a background command",)),
    "KillShell KillBash kill_shell_command": Tool(
        "command", "unknown", ("Stopping a background command",)
    ),
    "run_python_code execute_code": Tool("command", "unknown", ("Running Python code",)),
    "save_to_file_and_run run_python_file_return_variable": Tool(
        "command", "unknown", ("Running {file_name}",)
    ),
    "pip_install_package uv_pip_install_package": Tool(
        "command", "unknown", ("Installing {package_name}",)
    ),
    "WebSearch web_search duckduckgo_search google_search search_exa web_search_using_tavily": Tool(
        "web", "hits", ('Searching the web for "{query|label}"',)
    ),
    "search_news duckduckgo_news": Tool("web", "hits", ('Searching the news for "{query}"',)),
    "search_wikipedia": Tool("web", "hits", ('Searching Wikipedia for "{query}"',)),
    "search_arxiv_and_return_articles": Tool("web", "hits", ('Searching arXiv for "{query}"',)),
    "WebFetch webfetch read_url read_article crawl extract_url_content web_extract"
    " browser_navigate web_fetch FetchURL": Tool("web", "page", ("Fetching {url|urls|label}",)),
    "TodoWrite todowrite update_plan": Tool(
        "task", "todos", ("Updating the todo list",), notes.progress
    ),
    "add_todo": Tool("task", "todos", ("Adding a todo: {title}",)),
    "update_todo": Tool("task", "todos", ("Updating todo {title|todo_id}",)),
    "list_todos": Tool("task", "prose", ("Reading the todo list",)),
    "Task task Agent run_subagent delegate_task": Tool(
        "task", "prose", ("Delegating: {description|task|prompt|label}",)
    ),
    "ExitPlanMode exit_plan_mode": Tool("task", "prose", ("Proposing a plan",), notes.length),
    "schedule": Tool("task", "unknown", ("Scheduling: {request}",)),
    "NotebookRead": Tool("notebook", "notebook", (f"Reading notebook {_PATH}",)),
    "NotebookEdit": Tool("notebook", "notebook", (f"Editing notebook {_PATH}",)),
    "add_memory": Tool("other", "unknown", ("Remembering: {content}",)),
    "sleep": Tool("other", "unknown", ("Waiting {seconds} s",)),
    "add": Tool("other", "unknown", ("Adding {a} and {b}",)),
    "subtract": Tool("other", "unknown", ("Subtracting {b} from {a}",)),
    "multiply": Tool("other", "unknown", ("Multiplying {a} by {b}",)),
    "divide": Tool("other", "unknown", ("Dividing {a} by {b}",)),
    "exponentiate": Tool("other", "unknown", ("Raising {a} to the power of {b}",)),
    "factorial": Tool("other", "unknown", ("Taking the factorial of {n}",)),
    "square_root": Tool("other", "unknown", ("Taking the square root of {n}",)),
    "is_prime": Tool("other", "unknown", ("Checking whether {n} is prime",)),
}
_TOOLS = {name: tool for names, tool in _GROUPS.items() for name in names.split()}
TOOL_NAMES = tuple(_TOOLS)


def split_name(name: str) -> tuple[str, str]:
    """Split `mcp__server__tool` into server and tool. Any other name has an empty server."""
    if name.startswith("mcp__"):
        server, _, tool = name.removeprefix("mcp__").partition("__")
        if server and tool:
            return server, tool
    return "", name


def find_tool(name: str) -> Tool:
    return _TOOLS.get(name) or _TOOLS.get(split_name(name)[1], UNKNOWN)
