"""What the proxy itself tells an agent or its user about their session."""

from collections.abc import Iterable, Mapping, Sequence

from toolcards.jsontext import Json, as_text, well_formed
from toolcards.model.events import CallUpdate, Event

_MOST_FILES = 50
# The agent's own session has the whole call. This only has to say which one is meant.
_LONGEST_INPUT = 2000

WORKSPACE_GONE = (
    "This chat's workspace no longer exists, so the files are those of the project again.\n\n"
)


def not_undone(paths: Sequence[str]) -> str:
    """The names are JSON strings, none of which can close the fence."""
    if not paths:
        return ""
    lines = [as_text(well_formed(path)) for path in paths[:_MOST_FILES]]
    lines += [f"and {len(paths) - _MOST_FILES} more"] * (len(paths) > _MOST_FILES)
    text = "Replies that were discarded have changed these files, and that was not undone:"
    return "\n".join([text, "", "```text", *lines, "```", "", ""])


def questions_in(events: Iterable[Event]) -> Json:
    """For the handle: what is asked, by the id that its answer will have."""
    return {
        call.tool_use_id: {"tool": call.name, "input": as_text(call.input)[:_LONGEST_INPUT]}
        for call in events
        if isinstance(call, CallUpdate) and call.approval == "asked" and call.tool_use_id
    }


def answers(questions: Json, decisions: Mapping[str, str]) -> str:
    lines = [
        f"{'Refused' if decisions.get(call_id, 'no') == 'no' else 'Allowed'}: "
        f"{call['tool']} {call['input']}"
        for call_id, call in questions.items()
    ]
    opening = (
        "You were restarted while you waited for permission, so the calls below have not run. "
        "The user has now answered."
    )
    closing = (
        "Make each allowed call again with exactly the same arguments, and then go on with your "
        "task. Do not make a refused one."
    )
    return "\n".join([opening, "", *lines, "", closing])
