"""A call's name and arguments, from whichever of ACP's optional fields an agent fills."""

import re
import shlex
from typing import Any

from toolcards.display.catalogue import PATH_KEYS, find_tool
from toolcards.jsontext import Json, as_input, load_object, member, objects, string, well_formed
from toolcards.model.cards import Ask, FileEdit
from toolcards.protocols.acp.content import edits, text_and_files
from toolcards.protocols.acp.quirks import Quirks

_TOOL_NAME = re.compile(r"[\w.:-]{1,128}")
_FIELDS = ("kind", "title", "locations")
# For each kind, a name that displays know.
_NAMES = {
    "read": "read",
    "edit": "edit",
    "delete": "delete_file",
    "search": "search_project",
    "execute": "terminal",
    "fetch": "read_url",
}
_SHELL_KEYS = {"command", "cwd", "workdir", "description", "timeout"}
_REPLACEMENTS = (("old_string", "new_string"), ("oldString", "newString"))


class Description:
    def __init__(self, quirks: Quirks) -> None:
        self.arguments: Json = {}
        self._quirks = quirks
        self._fields: Json = {}
        self._name = ""
        self._edits: tuple[FileEdit, ...] = ()
        # The text of its content, which before it runs is a remark or a draft of its arguments.
        self._text = ""

    def copy(self) -> "Description":
        other = Description(self._quirks)
        other.arguments, other._fields = self.arguments, dict(self._fields)
        other._name, other._edits, other._text = self._name, self._edits, self._text
        return other

    def merge(self, update: Json) -> None:
        is_first = "title" not in self._fields
        self._fields.update((key, update[key]) for key in _FIELDS if update.get(key))
        self.arguments = as_input(update.get("rawInput")) or self.arguments
        self._edits = edits(update.get("content")) or self._edits
        if update.get("content") is not None:
            self._text = text_and_files(update["content"])[0]
        named = string(update, "name") or string(member(update, "_meta"), "toolName")
        # opencode and Kimi have the tool's name only in the first title.
        self._name = (
            named or self._name or (self.title if is_first and self._titled_by_name else "")
        )

    def merge_request(self, asked: Json) -> None:
        """A request for permission may hold only some of the arguments."""
        known = self.arguments or load_object(self._text.encode()) or {}
        self.merge({**asked, "rawInput": known | (as_input(asked.get("rawInput")) or {})})

    def contradicts(self, arguments: Any) -> bool:
        given = as_input(arguments) or {}
        return any(self.arguments.get(key, value) != value for key, value in given.items())

    def fits(self, asked: Json) -> bool:
        """Whether a request for permission can be about this call, by all that it shows."""
        if as_input(asked.get("rawInput")):
            return not self.contradicts(asked["rawInput"])
        same_edits = edits(asked.get("content")) in ((), self._edits)
        return same_edits and string(asked, "title") in ("", self.title)

    @property
    def kind(self) -> str:
        return string(self._fields, "kind")

    @property
    def title(self) -> str:
        return well_formed(string(self._fields, "title"))

    @property
    def name(self) -> str:
        """The agent's name for the tool, unless only its kind tells a display what it does."""
        name = well_formed(self._name)
        is_plain = not self.arguments or (self.command and self.arguments.keys() <= _SHELL_KEYS)
        says_more = find_tool(name).category == "other" and self.kind in _NAMES
        if name and not (says_more and is_plain and not self.is_mcp):
            return name
        return _NAMES.get(self.kind) or well_formed(self.kind) or "tool"

    @property
    def input(self) -> Json:
        if self.arguments:
            return self.arguments
        if self.command:
            return {"command": self.command}
        changes = [
            {"file_path": edit.path, "old_string": edit.old or "", "new_string": edit.new}
            for edit in self._edits
        ]
        if changes:
            several = {"file_path": changes[0]["file_path"], "edits": changes}
            return several if changes[1:] else changes[0]
        if len(paths := self._paths) == 1 and self.kind in ("read", "edit", "delete"):
            return {"file_path": paths[0]}
        return {"label": self.title} if self.title not in ("", self._name) else {}

    @property
    def command(self) -> str:
        if self.kind != "execute" or self.is_mcp:
            return ""
        line = self.arguments.get("command", self.title if self._quirks.title_is_command else "")
        if isinstance(line, list) and all(isinstance(word, str) for word in line):
            line = shlex.join(line)
        return well_formed(line) if isinstance(line, str) else ""

    @property
    def has_content(self) -> bool:
        return bool(self._text or self._edits)

    @property
    def is_draft(self) -> bool:
        """Whether its content is its arguments. Kimi streams them there, already `in_progress`."""
        if not self._text.startswith("{"):
            return False
        return not self.arguments or load_object(self._text.encode()) == self.arguments

    def ask(self, *, can_allow_once: bool, remark: str) -> Ask:
        command, changes = self.command, self._edits or self._edits_in_arguments
        notes = ["" if self.is_draft else self._text, remark]
        if not (changes or self.title == self._name or (command and command in self.title)):
            notes.insert(0, self.title)
        if changes and not self._edits and changes[0].old is None:
            notes.append("If the file exists, this replaces it.")
        return Ask(
            note="\n\n".join(dict.fromkeys(filter(None, notes))),
            command=command,
            edits=changes,
            arguments_known=bool(self.arguments or command or changes),
            can_allow_once=can_allow_once,
        )

    @property
    def is_mcp(self) -> bool:
        return self._name.startswith("mcp")

    @property
    def _paths(self) -> list[str]:
        places = objects(self._fields.get("locations"))
        return [well_formed(string(place, "path")) for place in places]

    @property
    def _titled_by_name(self) -> bool:
        """A title of one word may as well be the name of a file, or a command."""
        title, paths = self.title, (*self._paths, *(edit.path for edit in self._edits))
        is_subject = title == self.command or any(path.endswith(f"/{title}") for path in paths)
        return bool(_TOOL_NAME.fullmatch(title)) and not is_subject

    @property
    def _edits_in_arguments(self) -> tuple[FileEdit, ...]:
        given = {k: well_formed(v) for k, v in self.arguments.items() if isinstance(v, str)}
        path = next((key for key in PATH_KEYS if key in given), "")
        # Any further argument, such as a mode, may change what the others mean.
        others = self.arguments.keys() - {path}
        if self.kind != "edit" or not path or not others <= given.keys():
            return ()
        if others == {"content"}:
            return (FileEdit(given[path], None, given["content"]),)
        pairs = (pair for pair in _REPLACEMENTS if others == set(pair))
        return tuple(FileEdit(given[path], given[old], given[new]) for old, new in pairs)
