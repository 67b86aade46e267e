"""Reads which tests failed, and their own words, from the reports and the output of test runners.

It moves no grade: it tells a reader where to look. The code under test may have written any of it,
so nothing here raises, and the time is linear in the text.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO
from xml.etree import ElementTree

import msgspec
from msgspec import Struct

from evalkit.core.text import one_line, well_formed, without_colours

OUTPUT_FILE, CTRF_FILE = "test-stdout.txt", "ctrf.json"
PACKED_LOGS = "logs.tar"
"""The kept file that holds the logs, if they are too many or too large to be kept singly."""
MOST_NAMES = 100
"""A grade holds no more names than this, since every command loads them."""
_MOST_BYTES, _LONGEST_LINE, _LONGEST_NAME = 32 << 20, 1_000, 200


@dataclass(frozen=True)
class FailingTest:
    name: str
    words: str
    """What the tests printed about it."""


def names_of(tests: Iterable[FailingTest]) -> tuple[str, ...]:
    """As a grade holds them."""
    return tuple(it.name for it in tests)[:MOST_NAMES]


def is_report(name: str) -> bool:
    return name == OUTPUT_FILE or name.endswith((".json", ".xml"))


def failing_tests_in(logs: Iterable[tuple[str, IO[bytes]]]) -> list[FailingTest]:
    """From the files of /logs/verifier: its CTRF reports, else its JUnit ones, else its output."""
    files = {name: file.read(_MOST_BYTES) for name, file in logs if is_report(name)}
    # The task's own report may leave out tests that do not count, which those of its runners hold.
    reports = [CTRF_FILE] if CTRF_FILE in files else [it for it in files if it.endswith("json")]
    return (
        each_once(test for name in reports for test in _in_ctrf(files[name]))
        or each_once(it for name in files if name.endswith("xml") for it in _in_junit(files[name]))
        or in_output(files.get(OUTPUT_FILE, b"").decode(errors="replace"))
    )


def each_once(tests: Iterable[FailingTest]) -> list[FailingTest]:
    """Under names of one line, and without colours."""
    found: dict[str, FailingTest] = {}
    for test in tests:
        name = one_line(_plain(test.name), _LONGEST_NAME)
        if name and not (name in found and found[name].words):
            found[name] = FailingTest(name, _plain(test.words).strip("\n").rstrip())
    return list(found.values())


def _plain(text: str) -> str:
    return well_formed(without_colours(text))


class _CtrfTest(Struct):
    name: str
    status: str
    message: str | None = None
    trace: str | None = None


class _CtrfResults(Struct):
    tests: list[_CtrfTest]


class _Ctrf(Struct):
    results: _CtrfResults


def as_ctrf(tests: Iterable[FailingTest]) -> bytes:
    """A report of these failures, for a grader whose tests leave none that is read here."""
    failed = [_CtrfTest(it.name, "failed", trace=it.words) for it in tests]
    return msgspec.json.encode(_Ctrf(_CtrfResults(failed)))


def _in_ctrf(report: bytes) -> Iterator[FailingTest]:
    try:
        tests = msgspec.json.decode(report, type=_Ctrf).results.tests
    except (msgspec.DecodeError, ValueError, RecursionError):
        return
    for test in tests:
        if test.status == "failed":
            yield FailingTest(test.name, _joined(test.message, test.trace))


def _in_junit(report: bytes) -> Iterator[FailingTest]:
    try:
        root = ElementTree.fromstring(report)
    except (ElementTree.ParseError, ValueError, LookupError):
        return
    for case in root.iter("testcase"):
        name = ".".join(dict.fromkeys(filter(None, (case.get("classname"), case.get("name")))))
        for fault in (it for it in case if it.tag in ("failure", "error")):
            yield FailingTest(name, _joined(fault.get("message"), fault.text))


def _joined(message: str | None, trace: str | None) -> str:
    """Most runners repeat the message in the trace."""
    message, trace = message or "", trace or ""
    return trace if message.partition("\n")[0] in trace else f"{message}\n{trace}"


_RULE = re.compile("-{20,}")


@dataclass(frozen=True)
class _Layout:
    """How a runner prints a failure: a heading that names the test, and then its words."""

    heading: str
    end: str
    """The first line that is no longer about it."""

    def __call__(self, lines: list[str]) -> Iterator[FailingTest]:
        heading, end = re.compile(self.heading), re.compile(self.end)
        name, words = "", list[str]()
        for line in lines:
            begun = heading.fullmatch(line)
            if name and (begun or end.match(line)):
                yield FailingTest(name, "\n".join(words))
                name = ""
            if begun:
                name, words = begun[1], []
            elif name and not _RULE.fullmatch(line):  # A rule says nothing.
                words.append(line)
        if name:
            yield FailingTest(name, "\n".join(words))


_PYTEST_HEADING = re.compile(r"=+ .* =+|_+ .* _+")
_PYTEST_SECTION = _Layout(r"_+ ([^_ ].*|_\w.*) _+", r"=+ .* =+$")
_PYTEST_SUMMARY = _Layout(r"=+ (short test summary info) =+", r"=+ .* =+$")
_PYTEST_VERDICT = re.compile(
    r"(?>(?P<error>ERROR )|FAILED |SUBFAILED.*?[\])] (?!\())"
    r"(?P<name>(?>.+?\.py(?=::| - |$))(?:::(?P<test>[^ \[]+)(?P<case>\[.*?\])?)?)"
    r"(?: - (?P<message>.*))?"
)
_PYTEST_ERROR = re.compile(r"^ERROR (?:at \w+ of|collecting) ")
_PYTEST_CAPTURED = re.compile(r"-+ Captured .* -+")
_PYTEST_START = re.compile(r"=+ test session starts =+")
_PYTEST_END = re.compile(r"=+ .* in [\d.]+s.* =+")
_GO_RUNNING = _Layout(r"=== (?:RUN|CONT|NAME) +(\S+)", r"\s*--- |=== ")
_GO_FAILED = _Layout(r"\s*--- FAIL: (\S+) \(.*", r"\S|\s+--- ")


def _in_pytest(lines: list[str]) -> Iterator[FailingTest]:
    """Its summary has the whole names, and the sections before it have the words."""
    sections = defaultdict[str, deque[str]](deque)  # Tests of several files may share a heading.
    for section in _PYTEST_SECTION(lines):
        sections[_PYTEST_ERROR.sub("ERROR ", section.name)].append(section.words)
    verdicts = (line for summary in _PYTEST_SUMMARY(lines) for line in summary.words.split("\n"))
    for found in filter(None, map(_PYTEST_VERDICT.fullmatch, verdicts)):
        part = found.groupdict("")
        test = part["test"].replace("::", ".") + part["case"]
        words = sections[part["error"] + (test or part["name"])]
        yield FailingTest(part["name"], (words and words.popleft()) or part["message"])


def _without_captured(lines: Iterable[str]) -> Iterator[str]:
    """Leave out what pytest says that a test printed, which may look like any runner's report."""
    is_captured = is_inner_session = False
    for line in lines:
        if is_inner_session:
            is_inner_session = not _PYTEST_END.fullmatch(line)
        elif is_captured and _PYTEST_START.fullmatch(line):
            is_inner_session = True
        elif _PYTEST_CAPTURED.fullmatch(line):
            is_captured = True
        elif not is_captured or _PYTEST_HEADING.fullmatch(line):
            is_captured = False
            yield line


def _in_go(lines: list[str]) -> Iterator[FailingTest]:
    """With -v, a test's words come before its verdict."""
    earlier = {it.name: it.words for it in _GO_RUNNING(lines) if it.words}
    for test in _GO_FAILED(lines):
        yield FailingTest(test.name, test.words or earlier.get(test.name, ""))


_RUNNERS: Mapping[str, Callable[[list[str]], Iterator[FailingTest]]] = {
    "pytest": _in_pytest,
    "go": _in_go,
    "unittest": _Layout(r"(?:FAIL|ERROR): (\w+ \([\w.]+\).*)", r"={70}|Ran \d+ test"),
    "cargo": _Layout(r"---- (.+) stdout ----", r"failures:|successes:|test result:"),
    "jest": _Layout(r"  ● (?!Console$)(.+)", r"\S"),
    "vitest": _Layout(r" FAIL +(\S+ > .+)", r"⎯"),
    "tap": _Layout(
        r"\s*not ok \d+ (?:- )?(?!.*# (?:TODO|SKIP))(.+)", r"\s*(?:ok |# Subtest|1\.\.)"
    ),
}


def in_output(output: str) -> list[FailingTest]:
    """By the first runner whose layout fits, so that what its tests print is not another's."""
    printed = (line[:_LONGEST_LINE].rstrip() for line in without_colours(output).splitlines())
    lines = list(_without_captured(printed))
    return next(filter(None, (each_once(read(lines)) for read in _RUNNERS.values())), [])
