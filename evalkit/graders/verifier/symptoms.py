"""Reads what tests have printed for signs that their 0 says nothing about the agent's work."""

import re
from dataclasses import dataclass

from evalkit.core.text import one_line

_VERDICTS = re.compile(
    r"\b\d+ (?:passed|failed|passing|failing)|AssertionError|^(?:--- FAIL|not ok|test result:)",
    re.M,
)
# A runner has started, though it may have loaded no test.
_STARTED = re.compile(
    r"test session starts|\b\d+ (?:tests?,|errors? in )|^Ran \d+ test|\[build failed\]"
    r"|^(?:FAILED|PASSED)",
    re.M,
)
# A download has failed. The group, if any, is the host.
_NOT_REACHED = re.compile(
    r"^E: (?:Failed to fetch|Unable to fetch|Could not get lock)"
    r"|^error: (?:Failed to (?:fetch|download)|Request failed after|externally-managed)"
    r"|^\W*× Failed to (?:fetch|download)"
    r"|^npm (?:ERR!|error) (?:network|code (?:EAI_AGAIN|ENOTFOUND|ETIMEDOUT|ECONN\w+|E5\d\d))"
    r"|(?:Could not resolve host:|unable to resolve host address) \W?([\w-]+\.[\w.-]+)"
    r"|^curl: \(\d+\) Failed to connect to ([\w-]+(?:\.[\w-]+)*\.[a-z]+) "
)
# An installer has failed. The group, if any, is the package.
_NOT_INSTALLED = re.compile(
    r"^E: Unable to locate package (\S+)|^E: Package '(\S+)' has no installation candidate"
    r"|^ERROR: No matching distribution found for ([\w.-]+)"
    r"|^ERROR: (?:Could not install packages|unable to select packages)"
    r"|^error: Failed to install|^\W*× No solution found when resolving"
)
# A program or a module is not there. The group is its name.
_NOT_FOUND = re.compile(
    r"^\S+: (?:line )?\d+: (?:exec: )?(?:\S*/bin/)?([\w.+-]+): (?:command )?not found$"
    r"|^\S+: (?:line )?\d+: \S*/bin/([\w.+-]+): No such file or directory$"
    r"|(?:^\S*python[\d.]*|\bModuleNotFoundError): No module named '?(\w+)"
)
_RUNNERS = re.compile(r"_?pytest[\w-]*|uvx?|tox|nose2?|bats|jest|mocha|vitest|rspec|phpunit")
# What installers print after their error.
_AFTERWORD = re.compile(r"\s|[EW]: |ERROR|WARNING|npm |\[notice\]|note: |hint: |[×╰├│]")
_INSTALLING = re.compile(r"^[^#\n]*(?:\binstall\b|--with\b|\buvx\b|\bcurl\b|\bwget\b).*", re.M)
_OPTIONAL = re.compile(r"\|\|\s*(?:true|:)(?!\w)")
_TIMED_OUT = re.compile(r"TimeoutExpired|TimeoutError|Timeout (?:>|\()|timed out|deadline exceeded")
_FAILED = re.compile(
    r"\b[1-9]\d{0,9} (?:failed|failing|errors? in )|AssertionError|^(?:--- FAIL|not ok|FAIL)", re.M
)
_ONLY_A_PASS = re.compile(
    r"^\s*set +(?:-\w+ +)*(?:-\w*e|-o errexit)|\A#!.* -\w*e|\|\| *exit"
    r"|\b(?:echo|printf) .{0,20}\b1\b.{0,40}reward\.",
    re.M,
)
_MISSING = re.compile(
    r"No such file|No rule to make|no makefile found|: not found|Permission denied"
)
_LAST_LINES, _LONGEST_LINE = 3, 400


@dataclass(frozen=True)
class Symptom:
    line: str
    is_sure: bool
    """Whether it is about the tests' own tools. Otherwise the agent may have had to provide it."""


def setup_failure(output: str, script: str, instruction: str) -> Symptom | None:
    """The line which suggests that the tests of that script never reached the agent's work."""
    lines = [line[:_LONGEST_LINE].rstrip() for line in output.splitlines() if line.strip()]
    if _VERDICTS.search(text := "\n".join(lines)):
        return None
    if line := _sure_sign(lines, script, instruction):
        return Symptom(one_line(line, 200), is_sure=True)
    # Scripts often go on without a program, so one counts only at the very end.
    missing = _matches(lines[-_LAST_LINES:], _NOT_FOUND)
    signs = [
        *(line for line, _ in _matches(lines, _NOT_REACHED, _NOT_INSTALLED)),
        *(line for line, name in missing if not _names(instruction, name)),
    ]
    return Symptom(one_line(signs[0], 200), False) if signs and not _STARTED.search(text) else None


def _sure_sign(lines: list[str], script: str, instruction: str) -> str:
    """The tests lack their runner or what they failed to install, or they end on that failure."""
    commands = _INSTALLING.findall(script.replace("\\\n", " "))
    required = "\n".join(command for command in commands if not _OPTIONAL.search(command))
    failures = _matches(lines, _NOT_REACHED, _NOT_INSTALLED)

    def is_own(name: str) -> bool:
        if _RUNNERS.fullmatch(name):
            return not re.search(rf"(?i)\b(?:install|set up)\b[^.\n]{{,80}}\b{name}\b", instruction)
        return bool(failures) and _names(required, name) and not _names(instruction, name)

    for line, name in _matches(lines, _NOT_FOUND):
        if is_own(name):
            return line
    for line, name in failures[-1:]:
        is_last = all(map(_AFTERWORD.match, lines[len(lines) - lines[::-1].index(line) :]))
        if is_last and (is_own(name) if name else required and _NOT_REACHED.search(line)):
            return line
    return ""


def rewards_only_a_pass(script: str) -> bool:
    """Whether the script may write no reward if a test fails, as under `set -e`."""
    return "reward." in script and bool(_ONLY_A_PASS.search(script))


def reports_failure(output: str) -> bool:
    """Whether a test has run and failed."""
    return bool(_FAILED.search(output))


def misses_work(output: str) -> bool:
    """Whether the tests end for want of a file that is not one of their own."""
    last = output.strip().splitlines()[-_LAST_LINES:]
    complaints = (re.sub(r"^\S+: (?:line )?\d+: ", "", line[:_LONGEST_LINE]) for line in last)
    return any(_MISSING.search(it) and not re.search("/tests|/logs", it) for it in complaints)


def mentions_timeout(output: str) -> bool:
    """Whether a test may have failed on a time limit of its own."""
    return bool(_TIMED_OUT.search(output))


def _matches(lines: list[str], *patterns: re.Pattern[str]) -> list[tuple[str, str]]:
    """Each line that matches, with the name that it is about, if any."""
    found = (pattern.search(line) for line in lines for pattern in patterns)
    return [(it.string, it[it.lastindex] if it.lastindex else "") for it in found if it]


def _names(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text))
