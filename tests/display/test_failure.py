import pytest

from toolcards.display import describe, reports_failure

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\nKeyError: 3'


@pytest.mark.parametrize("name", ["anything", "read_file", "Bash", "WebFetch"])
@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ("Error: no such file\nTry another", "Error: no such file"),
        ("Error reading file: [Errno 2] gone", "Error reading file: [Errno 2] gone"),
        ("ERROR: pip install failed", "ERROR: pip install failed"),
        ("Deployment was unsuccessful.", "Deployment was unsuccessful."),
        ("unsuccessful", "unsuccessful"),
        ("\x1b[31mError:\x1b[0m boom", "Error: boom"),
        (TRACEBACK, "KeyError: 3"),
        (TRACEBACK + "\n    See the manual", "KeyError: 3"),
        ("<tool_use_error>Not read yet</tool_use_error>", "Not read yet"),
        ('{"operation": "division", "error": "Division by zero"}', "Division by zero"),
        ('{"error": {"code": 7, "message": "Quota"}}', "Quota"),
        ('{"status": "error", "message": "No room"}', "No room"),
        ('{"data": [1, {"error": null}], "error": "Timed ou…', "Timed ou"),
        ('{"error": "Gone", "log": "line \\…', "Gone"),
        ('{"error": {"mess…', '{"error": {"mess…'),
        ('{"output": "No", "exit_code": 1}\n\n[Tool loop warning: count=2; {"a": 1}]', "No"),
        ('{"error": "Gone"}\n\n[Subdirectory context discovered: a]\nRules', "Gone"),
        ("[Tool execution skipped]", "[Tool execution skipped]"),
    ],
)
def test_a_failure_and_its_reason(name: str, result: str, reason: str) -> None:
    assert reports_failure(name, {}, result)
    display = describe(name, {}, result, failed=True)
    assert (display.result_kind, display.result_summary) == ("error", reason)


@pytest.mark.parametrize("name", ["anything", "Read", "Bash"])
@pytest.mark.parametrize(
    "result",
    [
        "",
        '{"output": "ok", "exit_code": 0}\n\n[Tool loop warning: {"error": "same"}]',
        "0 errors",
        "0 errors, 2 warnings",
        "Errors: 0",
        "Failed: 0",
        "3 unsuccessful logins were blocked",
        "Error handling in Rust: a guide",
        "Error rates fell this week",
        "     1→Error: this is line one\n     2→raise ValueError",
        "1| error: 1\n2| Traceback (most recent call last):",
        f"Retrying after\n{TRACEBACK}\nConnected",
        '{"error": null}',
        '{"error": "", "errors": 0}',
        '{"error": {}, "rows": [1, 2…',
        '{"error": null, "rows": [1, 2…',
        '{"rows": [{"error": "old"}]}',
        '{"rows": [{"error": "old"}, {"err…',
        '{"text": "{\\"error\\": \\"quoted\\"} and so on…',
        '{"kind": "error", "text": "and so on…',
        '{"error": "x"} is what the API would send',
    ],
)
def test_a_mention_is_no_failure(name: str, result: str) -> None:
    assert not reports_failure(name, {}, result)


@pytest.mark.parametrize(
    ("command", "result", "failed"),
    [
        ("make", "Exit code 2\nno rule", True),
        ("make", "[cwd: /w]\nExit code 2\nStderr:\nno rule", True),
        ("make", "Exit code 0\nerror: ignored", False),
        ("make", "cc a.c\nmake: *** [a] Error 1", True),
        ("sleep 99", "Command timed out after 2m", True),
        ("sleep 99", "Command timed out after 9s. Still running (PID 7).", False),
        ("nope", "bash: nope: command not found", True),
        ("cd x", "(eval):cd:1: no such file or directory: x", True),
        ("cat x", "cat: x: No such file or directory", True),
        ("cat app.log", "ERROR: disk full\nINFO: recovered", False),
        ("grep -r such .", "a.log:open: No such file or directory", False),
        ("python a.py", f"Starting\n{TRACEBACK}", True),
        ("pytest", "..F\n=== 1 failed, 2 passed in 0.1s ===", True),
        ("pytest", "=== no tests ran in 0.1s ===", True),
        ("pytest", "=== 3 passed, 1 xfailed in 0.1s ===", False),
        ("pytest || true", "1 failed in 0.1s", False),
        ("mypy", "a.py:1: error: x\nFound 1 error in 1 file", True),
        ("ruff check --fix", "Found 2 errors (2 fixed, 0 remaining).", False),
        ("ty check", "WARN a preview\n\nerror[bad-call]: x\n\nFound 1 diagnostic", True),
        ("ty check", "WARN expect errors\n\nAll checks passed!", False),
        ("act", 'time="09:00" level=info msg="up"\nError: Job failed\ncleaning', True),
        ("node a.js", "a.js:1\nTypeError: x\n    at a.js:1\n\nNode.js v22.1.0", True),
        ("make", "This command requires approval", True),
        ("ls ~ || true", "ls in '~' was blocked. For security, only the project is listed.", True),
        ("git pull", "fatal: not a git repository", True),
        ("git log", "commit 1\n\n    error: handle it", False),
        ("git add . && git commit -m x", "On branch main\nnothing to commit", True),
        ("git commit -m x", "lint: ok\n[main 5a3f2d1] x", False),
        ("git commit -m x", "lint: a long report that was cut…", False),
        ("git commit -qm x", "lint: ok", False),
    ],
)
def test_commands(command: str, result: str, failed: bool) -> None:
    assert reports_failure("Bash", {"command": command}, result) is failed


@pytest.mark.parametrize(
    ("path", "contents"),
    [
        ("app.log", "ERROR: disk full\nINFO: recovered"),
        ("notes.txt", "Exit code 1 means trouble"),
        ("en.json", '{\n  "error": "Something went wrong"\n}'),
    ],
)
def test_a_file_may_start_like_a_failure(path: str, contents: str) -> None:
    assert not reports_failure("read_file", {"file_name": path}, contents)
    assert reports_failure("anything", {"file_name": path}, contents)


def test_the_verdict_explains_an_exit_code() -> None:
    display = describe("Bash", {}, "Exit code 1\n.F\n== 1 failed in 2s ==\n", failed=True)
    assert display.result_summary == "1 failed in 2s"


def test_the_settled_status_wins() -> None:
    assert describe("f", {}, "Error: no").result_kind == "generic"
    assert describe("f", {}, "Success", failed=True).result_kind == "error"
    assert describe("f", {}, None, failed=True).result_summary == "Failed"
