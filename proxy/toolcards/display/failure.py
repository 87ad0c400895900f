"""Whether a result reports a failure, for dialects that carry no status.

A result is judged by where a word stands, never by whether it occurs. Some openings are plain
from any tool. Others are only suggestive: they count unless the call relays text that someone
else wrote, such as a log file. A command may also give its verdict in its last lines.
"""

import re
from collections.abc import Mapping
from typing import Any

from toolcards.display.catalogue import PATH_KEYS, find_tool
from toolcards.display.json_errors import CUT_MARK, json_error
from toolcards.display.shell import (
    COMMIT_LINE,
    announces_commit,
    command_line,
    ignores_status,
    purpose_of,
    without_banner,
)
from toolcards.display.templates import argument
from toolcards.display.text import WINDOW, first_line, head, last_line, tail

_TRACEBACK = "Traceback (most recent call last):"
_RELAYED_OUTPUTS = frozenset({"contents", "matches", "paths", "listing", "page", "hits", "prose"})
_RELAYED_PURPOSES = frozenset({"print", "search", "find", "list"})

_EXIT_STATUS = re.compile(
    r"(?:Exit code:?|Status: FINISHED \(exit code|Command failed with exit code) (-?\d++)"
)
_PLAIN_OPENING = re.compile(
    r"""
      Error (?: : | \Z | [ ]\d{3}\b | [ ](?!handling\b)(?:[a-z]+ing|in|from|while)\b[^\n:]*+: )
    | Traceback[ ]\(most[ ]recent[ ]call[ ]last\):
    | <tool_use_error> | <error>
    | MCP[ ]error[ ]-?\d | Unknown[ ]tool:
    | The[ ]user[ ]doesn't[ ]want[ ]to[ ](?:proceed|take)
    | \[Request[ ]interrupted[ ]by[ ]user
    | \[Tool[ ]execution[ ](?:cancelled|skipped)
    | Permission[ ]to[ ]use[ ]\S++[^\n]*[ ]denied
    | This[ ](?:Bash[ ])?command[ ][^\n]*?requires?[ ]approval
    | \w++[ ][^\n]*?[ ]was[ ]blocked\.[ ]For[ ]security
    | Shell[ ]\S++[ ]is[ ]not[ ]running
    | Claude[ ]requested[ ]permissions[ ]to
    | (?:File|Path|Directory)[ ]does[ ]not[ ]exist
    | File[ ]has[ ](?:not[ ]been[ ]read|been[ ](?:unexpectedly[ ])?modified)
    | File[ ]content[ ]\([^)\n]*+\)[ ]exceeds
    | String[ ]to[ ]replace[ ]not[ ]found
    | Found[ ]\d++[ ]matches[ ]of[ ]the[ ]string[ ]to[ ]replace
    | No[ ]changes[ ]to[ ]make:
    | Request[ ]failed[ ]with[ ]status[ ]code
    | Command[ ]timed[ ]out(?![^\n]*Still[ ]running)
    """,
    re.VERBOSE,
)
_EXCEPTION = r"(?:\w++\.)*+[A-Z]\w*(?:Error|Exception)(?::|[ ]\[)"
_EXCEPTION_LINE = re.compile(_EXCEPTION)
_SUGGESTIVE_OPENING = re.compile(
    rf"""
      (?i: error | fatal | exception | panic | failed | failure ) (?:\[[\w-]++\]|[ ]TS\d++)? :
      (?! [ ]*+ (?i: 0 | none | null | false ) \b )
    | {_EXCEPTION}
    | Error[ ](?!handling\b)[a-z]+ing\b
    | (?: Failed[ ]to | Unable[ ]to | Could[ ]not | Cannot | An[ ]error[ ]occurred )\b
    | (?: Permission | Access )[ ]denied
    | E(?:ACCES|NOENT|ISDIR|PERM|CONNREFUSED|TIMEDOUT):
    | npm[ ](?:ERR!|error)
    | (?i: (?:[a-z]++[ ]){{0,4}} unsuccessful ) (?: [.:!\n] | \Z )
    """,
    re.VERBOSE,
)
_SHELL_COMPLAINT = re.compile(
    r"""
      (?: \(eval\) | zsh ) : (?:\w++:)*+ [ ]
    | [\w./-]++: (?=[ ]) [^\n]*? [ ]
      (?: command[ ]not[ ]found | not[ ]found$ | No[ ]such[ ]file[ ]or[ ]directory
        | Permission[ ]denied | (?:Is|Not)[ ]a[ ]directory | syntax[ ]error
        | (?:invalid|illegal|unrecognized)[ ]option )
    """,
    re.VERBOSE | re.MULTILINE,
)
_VERDICT = re.compile(
    r"""
    ^[ =]*+ (?:
      (?:Tests?(?:[ ]Suites|[ ]Files)?:?[ ]++)? (?:\d++[ ]\w++,[ ])* [1-9]\d*+[ ]failed\b
    | [1-9]\d*+[ ]errors?(?:[ ]in[ ]\d|,[ ]\d++[ ]warnings?)
    | Found[ ][1-9]\d*+[ ](?:errors?(?![^\n]*[ ]0[ ]remaining))
    | no[ ]tests[ ](?:ran|collected) | \d++[ ]deselected[ ]in[ ]
    | FAILED[ ]\( | FAIL$ | test[ ]result:[ ]FAILED | BUILD[ ]FAILED
    | g?make(?:\[\d++\])?:[ ]\*\*\*
    | npm[ ](?:ERR!|error) | \W?ELIFECYCLE | error[ ]Command[ ]failed
    | (?:error|fatal):[ ]
    | Node\.js[ ]v\d
    )
    """,
    re.VERBOSE | re.MULTILINE,
)
_VERDICT_LINES = 4
_NOTICES = re.compile(r"(?:(?:(?i:warn(?:ing)?)\b|time=\S++ level=(?:info|warn)).*+\s*+)++")
_ENVELOPE = re.compile(r"</?(?:tool_use_error|error)>")


def reports_failure(name: str, input: Mapping[str, Any], result: str) -> bool:
    """Whether the result plainly says that the call failed. Mentioning errors is not enough."""
    result = without_banner(result)
    opening = head(result)
    output = find_tool(name).output
    if opening.startswith("{") and json_error(result) is not None:
        return not (output == "contents" and _is_json_file(input, opening))
    if output != "contents" and (status := _EXIT_STATUS.match(opening)):
        return status[1] != "0"
    if _PLAIN_OPENING.match(opening):
        return True
    if output == "shell":
        return _command_failed(command_line(input), opening, result)
    if output in _RELAYED_OUTPUTS:
        # A tool's own complaint is one line; a document that starts like one goes on.
        return "\n" not in opening.rstrip() and bool(_SUGGESTIVE_OPENING.match(opening))
    return bool(_SUGGESTIVE_OPENING.match(opening)) or _ends_in_traceback(result)


def explain_failure(result: str) -> str:
    """The line of a failed result that best says why."""
    result = without_banner(result)
    opening = head(result)
    if opening.startswith("{") and (reason := json_error(result)):
        return reason
    if opening.startswith(_TRACEBACK) or _ends_in_traceback(result):
        lines = tail(result).rpartition(_TRACEBACK)[2].split("\n")
        return next((line for line in lines[1:] if line[:1].strip()), "Failed")
    line = first_line(_ENVELOPE.sub("", opening).lstrip())
    if _EXIT_STATUS.match(line) or not (
        _PLAIN_OPENING.match(opening) or _SUGGESTIVE_OPENING.match(opening)
    ):
        line = _verdict(result) or line
    return line or "Failed"


def _is_json_file(input: Mapping[str, Any], opening: str) -> bool:
    """A tool writes its own error object on one line. A file is usually laid out."""
    return "\n" in opening.rstrip() and argument(input, PATH_KEYS).endswith(".json")


def _command_failed(command: str, opening: str, result: str) -> bool:
    if ignores_status(command):
        return False
    if _SHELL_COMPLAINT.match(opening):
        return True
    purpose = purpose_of(command)
    if purpose in _RELAYED_PURPOSES:
        return False
    if _SUGGESTIVE_OPENING.match(opening):
        return True
    if purpose == "git" and announces_commit(command):
        return _lacks_commit(opening, result)
    # A diff or a container's log can end in anything.
    if purpose in ("git", "docker"):
        return False
    return bool(
        _SUGGESTIVE_OPENING.match(_after_notices(opening))
        or _EXCEPTION_LINE.match(last_line(tail(result)))
        or _verdict(result)
        or _ends_in_traceback(result)
    )


def _after_notices(opening: str) -> str:
    """Skip the warnings and log lines that a program writes before it gets to the point."""
    notices = _NOTICES.match(opening)
    return opening[notices.end() :] if notices else ""


def _lacks_commit(opening: str, result: str) -> bool:
    """Whether output that was seen whole has no `[branch hash] subject` line."""
    is_whole = 0 < len(result) <= WINDOW and not result.endswith(CUT_MARK)
    return is_whole and not COMMIT_LINE.search(opening)


def _verdict(result: str) -> str:
    for line in reversed(tail(result).rsplit("\n", _VERDICT_LINES)[-_VERDICT_LINES:]):
        if _VERDICT.match(line):
            return line.strip("= \r")
    return ""


def _ends_in_traceback(result: str) -> bool:
    """Whether the last traceback runs to the end: indented frames, then the exception alone."""
    _, found, frames = tail(result).rpartition("\n" + _TRACEBACK)
    return bool(found) and all(line.startswith(" ") for line in frames.split("\n")[1:-1])
