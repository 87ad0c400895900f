"""What a call printed or returned, and how it ended."""

from typing import Any, Literal, NamedTuple

from toolcards.jsontext import Json, member, string, well_formed
from toolcards.model.cards import ResultFile, State
from toolcards.model.ledger import PROGRESS_CHARS
from toolcards.protocols.acp.content import edits, text_and_files
from toolcards.protocols.results import read_result

_EXIT_KEYS = ("exit", "exit_code", "exitCode")


class Outcome(NamedTuple):
    state: State | Literal["done"]
    # None if the agent reported nothing but the end.
    result: str | None
    files: tuple[ResultFile, ...] = ()
    known: bool = True


class Output:
    """It comes as `content`, as `rawOutput`, or in pieces under `_meta`, as Zed's terminals do."""

    def __init__(self) -> None:
        self._content: Any = None
        self._raw: Any = None
        self._printed: list[str] = []
        self._tail = ""
        self._exit: Json = {}

    def merge(self, update: Json) -> None:
        if update.get("content") is not None:
            self._content = update["content"]
        if update.get("rawOutput") is not None:
            self._raw = update["rawOutput"]
        meta = member(update, "_meta")
        terminal = member(meta, "terminal_output_delta") or member(meta, "terminal_output")
        if piece := string(terminal, "data"):
            self._printed.append(piece)
            self._tail = (self._tail + piece)[-PROGRESS_CHARS:]
        self._exit = member(meta, "terminal_exit") or self._exit

    def forget_content(self) -> None:
        """Until now it described the call, and was not its output."""
        self._content = None

    @property
    def so_far(self) -> str:
        return well_formed(self._tail) or text_and_files(self._content)[0]

    def outcome(self, *, failed: bool, needs_exit_code: bool) -> Outcome:
        details = self._raw if isinstance(self._raw, dict) else {}
        details = {**details, **member(details, "metadata"), **self._exit}
        codes = [details[key] for key in _EXIT_KEYS if key in details]
        content, files = text_and_files(self._content)
        result = self._result(content, has_exit_code=bool(codes))
        if codes and codes[0] not in (None, 0, "0"):
            return Outcome("error", f"Exit code {codes[0]}\n{result or ''}", files)
        if failed:
            return Outcome("error", result, files)
        if codes and codes[0] is None:  # opencode calls a command that it killed completed
            return Outcome("interrupted", result, files)
        if needs_exit_code and not codes:
            return Outcome("done", result, files, known=False)
        return Outcome("success", result, files)

    def _result(self, content: str, *, has_exit_code: bool) -> str | None:
        """Claude's content is fenced and Qwen's is a report. opencode's raw output is wrapped."""
        raw = self._raw
        if self._printed:
            return well_formed("".join(self._printed))
        if isinstance(raw, str):
            return well_formed(raw) or content
        if isinstance(raw, dict):
            said = well_formed(string(raw, "output") or string(raw, "error"))
            if has_exit_code:
                return said or content or well_formed(string(raw, "stdout") + string(raw, "stderr"))
            if said or edits(self._content):
                return content or said
        if content or raw is not None:
            return content or read_result(raw)[0]
        return "" if has_exit_code or self._content else None
