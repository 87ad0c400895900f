"""One tool call, gathered from updates that each hold only what has changed."""

import re
from typing import Any

from toolcards.jsontext import Json, as_input, member, objects, string, well_formed
from toolcards.model.cards import ResultFile, State
from toolcards.model.events import CallUpdate
from toolcards.protocols.acp import NAME
from toolcards.protocols.results import read_result

_TOOL_NAME = re.compile(r"[\w.:-]{1,128}")
_EXIT_KEYS = ("exit", "exit_code", "exitCode")
_FIELDS = ("kind", "title", "status", "content", "rawOutput")


def parent_of(update: Json) -> str:
    return string(member(member(update, "_meta"), "claudeCode"), "parentToolUseId")


class Call:
    def __init__(self, call_id: str) -> None:
        self.id = call_id
        self.name = self.parent_id = ""
        # Whether it has a card, and whether it has changed since it was last looked at.
        self.shown = False
        self.changed = True
        self._fields: Json = {}
        self._input: Json = {}

    def merge(self, update: Json) -> None:
        self._fields.update((key, update[key]) for key in _FIELDS if update.get(key) is not None)
        title = string(update, "title")
        # opencode has the tool's name only in the first title.
        guess = title if _TOOL_NAME.fullmatch(title) else string(update, "kind")
        self.name = well_formed(string(update, "name") or self.name or guess or "tool")
        self.parent_id = parent_of(update) or self.parent_id
        if (arguments := as_input(update.get("rawInput"))) and arguments != self._input:
            self._input, self.changed = arguments, True

    def merge_request(self, asked: Json) -> None:
        """A request for permission may hold only some of the arguments, and an outdated status."""
        arguments = {**self._input, **(as_input(asked.get("rawInput")) or {})}
        self.merge({**asked, "rawInput": arguments, "status": None})

    @property
    def started(self) -> bool:
        return self._fields.get("status") == "in_progress"

    @property
    def ended(self) -> bool:
        return self._fields.get("status") in ("completed", "failed")

    @property
    def ready(self) -> bool:
        """Whether its arguments may be whole. Claude never says that a call has started."""
        # The last argument of these takes long to write. Their content comes with it.
        slow = self._fields.get("kind") in ("edit", "think") and not self._fields.get("content")
        return self.started or (bool(self._input) and not slow)

    @property
    def has_output(self) -> bool:
        return self.started and bool(self._content()[0])

    @property
    def input(self) -> Json:
        diffs = [
            part for part in objects(self._fields.get("content")) if part.get("type") == "diff"
        ]
        edits = [
            {
                "file_path": string(diff, "path"),
                "old_string": string(diff, "oldText"),
                "new_string": string(diff, "newText"),
            }
            for diff in diffs
        ]
        if self._input or not edits:
            title = string(self._fields, "title")
            return self._input or ({"label": title} if title and title != self.name else {})
        return edits[0] if len(edits) == 1 else {"file_path": edits[0]["file_path"], "edits": edits}

    def update(self, *, asked: bool = False) -> CallUpdate:
        self.shown = True
        state: State = "pending" if asked else "running"
        result, (text, files) = None, self._content()
        if self.ended:
            state, result = self._outcome(text)
        return CallUpdate(
            dialect=NAME,
            state=state,
            tool_use_id=self.id,
            name=self.name,
            input=self.input,
            result=result,
            approval="asked" if asked else None,
            # Before a call starts, its content describes it.
            progress=text if text and self.started and not asked else None,
            parent_id=self.parent_id or None,
            attachments=files if self.ended else (),
        )

    def forget_output(self) -> None:
        self._fields = {"status": self._fields["status"]}

    def _content(self) -> tuple[str, tuple[ResultFile, ...]]:
        parts = objects(self._fields.get("content"))
        return read_result([part["content"] for part in parts if member(part, "content")])

    def _outcome(self, content: str) -> tuple[State, str]:
        raw = self._fields.get("rawOutput")
        details = {**raw, **member(raw, "metadata")} if isinstance(raw, dict) else {}
        # Claude's content is fenced, and opencode's raw output is wrapped.
        result = well_formed(raw) if isinstance(raw, str) else content or _text_of(raw)
        if self._fields["status"] == "failed":
            return "error", result
        # opencode calls every command completed, and one that it killed has no exit code.
        code = next((details[key] for key in _EXIT_KEYS if key in details), 0)
        if code is None:
            return "interrupted", result
        return ("error", f"Exit code {code}\n{result}") if code else ("success", result)


def _text_of(raw: Any) -> str:
    if isinstance(raw, dict):
        raw = next((raw[key] for key in ("output", "error") if isinstance(raw.get(key), str)), raw)
    return read_result(raw)[0]
