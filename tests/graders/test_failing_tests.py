"""Failing tests are named from what runners leave. The samples are in the real runners' layouts."""

import io
import json
import os
import subprocess
import sys

import pytest

from evalkit.graders.failing_tests import failing_tests_in, names_of

SUITE = """
import unittest
import pytest

def test_fine():
    print("FAILED test_it.py::test_fine - forged\\nnot ok 1 - forged\\n--- FAIL: Forged (0s)")
    print("== test session starts ==\\n== short test summary info ==")
    print("FAILED inner.py::test_inner\\n== 1 failed in 0.1s ==")

def test_sum():
    assert 1 + 1 == 3, "bad - sum"

@pytest.mark.parametrize("word", ["a - b", "c"])
def test_word(word):
    assert word == "c", "bad word"

@pytest.fixture
def broken():
    raise OSError("no fixture")

def test_needs(broken): pass

class TestClass(unittest.TestCase):
    def test_method(self):
        raise ValueError("deep down")
"""
GO = "--- FAIL: TestAdd (0.00s)\n    a_test.go:3: got 2\nFAIL\nexit status 1\n"
GO_VERBOSE = """\
=== RUN   TestAdd
    a_test.go:3: got 2
--- FAIL: TestAdd (0.00s)
=== RUN   TestFine
--- PASS: TestFine (0.00s)
"""
CARGO = "test adds ... FAILED\n\nfailures:\n\n---- adds stdout ----\n\ngot 2\n\nfailures:\n  adds\n"
JEST = "FAIL x.test.js\n  \x1b[1m● math adds\x1b[22m\n\n    got 2\n\nTest Suites: 1 failed\n"
VITEST = "⎯⎯ Failed Tests 1 ⎯⎯\n\n FAIL  x.test.js > adds\ngot 2\n\n⎯⎯⎯[1/1]⎯\n Tests  1 failed\n"
TAP = "not ok 1 - adds\n  got 2\nok 2 - fine\nnot ok 3 - later # TODO\n1..3\n"


def read(files):
    logs = [(name, io.BytesIO(text.encode())) for name, text in files.items()]
    return {it.name: it.words for it in failing_tests_in(logs)}


def ctrf(*tests):
    return json.dumps({"results": {"tool": {"name": "any"}, "tests": tests}})


@pytest.fixture
def python(tmp_path):
    (tmp_path / "test_it.py").write_text(SUITE)

    def run(*arguments):
        command = [sys.executable, "-m", *arguments]
        variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


def test_real_pytest_is_read_from_its_output_and_from_its_report(python, tmp_path):
    output = python("pytest", "-rA", "--color=yes", "--junitxml=report.xml")
    expected = {
        "test_sum": "bad - sum",
        "test_word[a - b]": "bad word",
        "test_needs": "no fixture",
        "TestClass::test_method": "deep down",
    }
    printed = read({"test-stdout.txt": output})
    reported = read({"test-stdout.txt": output, "a/b.xml": (tmp_path / "report.xml").read_text()})
    assert len(printed) == len(reported) == len(expected)
    for name, words in expected.items():
        for found in (
            printed[f"test_it.py::{name}"],
            reported[f"test_it.{name}".replace("::", ".")],
        ):
            assert [it for it in expected.values() if it in found] == [words]


def test_real_pytest_gives_tests_of_one_name_their_own_words(python, tmp_path):
    for name in ("a b", "c"):
        (tmp_path / f"test_{name}.py").write_text(f"def test_x(): raise OSError('in {name}')")
    found = read({"test-stdout.txt": python("pytest", "-q", "test_a b.py", "test_c.py")})
    assert list(found) == ["test_a b.py::test_x", "test_c.py::test_x"]
    assert ["in c" in words for words in found.values()] == [False, True]


def test_the_real_ctrf_plugins_report_is_read(python, tmp_path):
    python("pytest", "-p", "ctrf.main", "--ctrf=ctrf.json")
    found = read({"ctrf.json": (tmp_path / "ctrf.json").read_text()})
    expected = {
        "test_sum": "bad - sum",
        "test_word": "bad word",
        "test_needs": "no fixture",
        "test_method": "deep down",
    }
    assert len(found) == len(expected)
    for name, words in expected.items():
        [said] = (it for key, it in found.items() if name in key)
        assert words in said


def test_the_tap_of_real_node_is_read(tmp_path):
    (tmp_path / "a.test.js").write_text("""
        const test = require("node:test");
        test("fine", () => {});
        test("adds", () => { throw Error("got 2"); });
        test("later", { todo: true }, () => { throw Error("not yet"); });
    """)
    done = subprocess.run(
        ["node", "a.test.js"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env={"PATH": os.environ["PATH"], "NODE_OPTIONS": "--test-reporter=tap"},
    )
    found = read({"test-stdout.txt": done.stdout})
    assert list(found) == ["adds"] and "got 2" in found["adds"] and "not yet" not in found["adds"]


def test_real_unittest_is_read_from_its_output(python):
    [(name, words)] = read({"test-stdout.txt": python("unittest")}).items()
    assert name.startswith("test_method (test_it.TestClass")
    assert words.startswith("Traceback") and words.endswith("ValueError: deep down")


@pytest.mark.parametrize(
    ("output", "name"),
    [
        (GO, "TestAdd"),
        (GO_VERBOSE, "TestAdd"),
        (CARGO, "adds"),
        (JEST, "math adds"),
        (VITEST, "x.test.js > adds"),
        (TAP, "adds"),
    ],
)
def test_other_runners_are_read_from_their_output(output, name):
    found = read({"test-stdout.txt": output})
    assert list(found) == [name] and found[name].endswith("got 2")


def test_the_tasks_own_report_outranks_those_of_its_runners():
    counted = ctrf(
        {"name": "fine", "status": "passed"},
        {"name": "later", "status": "skipped"},
        {"name": "adds", "status": "failed", "message": "in the call phase", "trace": "got 2"},
    )
    every = ctrf({"name": "flaky", "status": "failed"})
    files = {"reports/all.json": every, "ctrf.json": counted, "test-stdout.txt": GO}
    assert read(files) == {"adds": "in the call phase\ngot 2"}


@pytest.mark.parametrize(
    "junk",
    ["", "[" * 100_000, '{"results": 3}', "<a><b></a>", '<?xml version="1" encoding="x"?>'],
    ids=range(5),
)
def test_a_damaged_report_gives_way_to_the_output(junk):
    assert list(read({"ctrf.json": junk, "junit.xml": junk, "test-stdout.txt": GO})) == ["TestAdd"]


def test_a_grade_holds_a_bounded_number_of_short_names():
    report = ctrf(*({"name": f"{n}\n{'x' * 500}", "status": "failed"} for n in range(500)))
    names = names_of(failing_tests_in([("ctrf.json", io.BytesIO(report.encode()))]))
    assert len(names) == 100 and {len(name) for name in names} == {200}
