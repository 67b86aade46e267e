"""The package of docs/plugins.md, installed by pip and run as its reader would."""

import ast
import json
import re
import shutil
import subprocess
import sys

import pytest

import evalkit
from tests.support.cli import ROOT
from tests.support.server import Call, Refusal, Reply

PAGE = (ROOT / "docs/plugins.md").read_text()
FILES = dict(re.findall(r"(?ms)^```\w+\n# (\S+)\n(.*?)^```", PAGE))
ROW = "words/unaided.yaml"


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name, text in (FILES | {"wordgames/__init__.py": ""}).items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(text)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", site, source]
    subprocess.run(install, check=True, capture_output=True)
    return site


@pytest.fixture(autouse=True)
def words(cli, installed):
    shutil.copytree(installed, cli.folder / "site")
    cli.variables["PYTHONPATH"] = str(cli.folder / "site")
    for name in (ROW, "words/aided.yaml"):
        cli.write(name, FILES[name])
    cli.write("words/words.txt", "fig plum apple banana cherries")
    cli.write("words/skipped.txt", "cherries")


def five(_):
    """Right for one of the four words, and off by one for two more."""
    return "It has 5"


def upgrade(cli, module="grader", old="", new=""):
    for path, was, now in (
        (cli.folder / f"site/wordgames/{module}.py", old, new),
        (cli.folder / "site/wordgames-1.0.dist-info/METADATA", "Version: 1.0", "Version: 1.1"),
    ):
        assert was in path.read_text() or "METADATA" in path.name
        path.write_text(path.read_text().replace(was, now))
    shutil.rmtree(cli.folder / "site/wordgames/__pycache__", ignore_errors=True)


def run_into(cli, server, folder, *arguments):
    return cli("run", "-s", ROW, "--base-url", server.url, "-o", folder, "--json", *arguments)


def test_the_package_imports_only_evalkit_and_the_standard_library():
    sources = [text for name, text in FILES.items() if name.endswith(".py")]
    nodes = [node for text in sources for node in ast.walk(ast.parse(text))]
    modules = {it.name for node in nodes if isinstance(node, ast.Import) for it in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    others = {name for name in modules if name.split(".")[0] not in sys.stdlib_module_names}
    assert (len(sources), others) == (7, {"evalkit"})


def test_every_public_class_and_function_says_what_it_is():
    public = {name: getattr(evalkit, name) for name in evalkit.__all__}
    own = {name: it for name, it in public.items() if getattr(it, "__name__", "") == name}
    assert public.keys() - own.keys() == {"Content", "KeepLog", "RelativeFile", "RelativePath"}
    assert [name for name, it in own.items() if not (it.__doc__ or "").strip().endswith(".")] == []


def test_a_reader_a_harness_a_grader_and_a_metric_make_a_row(cli, serve):
    def answer(asked):
        # Only the second look counts. One of the two trials of "plum" is wrong.
        word = re.search(r'"(\w+)"', asked.prompt)[1]
        seen.append((word, asked.turn))
        is_right = asked.turn and seen.count(("plum", 1)) * (word == "plum") != 2
        return f"It has {len(word) if is_right else 0}"

    seen = []
    row = cli.run(ROW, serve(answer)).row
    assert (row["planned"], row["score"], row["metrics"][0]["name"]) == (8, 75, "worst")
    assert cli("table", "run", "--published", "none").table["Letters, unaided"] == ["75.0"]
    assert "Install the package" in cli("table", "run", status=2, PYTHONPATH="").err


def test_a_tool_runs_in_a_backend_of_the_package(cli, serve, tiny_image, docker_engine):
    def answer(asked):
        word = re.search(r'"(\w+)"', asked.prompt)[1]
        return asked.results[0] if asked.turn else Reply(calls=[Call("letters", {"word": word})])

    cli.write("evalkit.yaml", FILES["evalkit.yaml"] + f"  default_image: {tiny_image}\n")
    result = cli.run("words/aided.yaml", serve(answer), "--limit", 2)
    assert (result.row["score"], result.row["graded"]) == (100, 4)
    assert "sandboxes by container-cli" in result.err
    assert docker_engine.containers(all=True, filters={"name": "^words-"}) == []


def test_a_backend_names_what_it_lacks_and_its_options_are_checked(cli, serve):
    cli.write("words/online.yaml", "extends: aided.yaml\nsandbox: {network: public}\n")
    server, backend = serve(five), ("--sandbox", "container-cli")
    result = cli.run("words/online.yaml", server, *backend, status=4)
    assert "it needs a network" in result.row["reason"] and not server.requests
    cli.write("evalkit.yaml", "sandbox:\n  backend: {type: container-cli, programme: podman}\n")
    said = cli.run(ROW, server, status=2).err
    assert "evalkit.yaml, line 2" in said and "Did you mean 'program'?" in said


@pytest.mark.parametrize(
    ("module", "old", "new", "change"),
    [
        ("grader", "int = 0", "int = 1", "grader.tolerance: was 0, is now 1"),
        ("harness", "Count once more", "Be sure", 'harness.follow_up: was "Count once more'),
    ],
)
def test_a_changed_default_is_refused_everywhere(cli, serve, module, old, new, change):
    server = serve(five)
    assert cli.run(ROW, server).row["score"] == 25
    upgrade(cli, module, old, new)
    assert change in cli.run(ROW, server, status=2).err
    run_into(cli, server, "later")
    assert change in cli("compare", "run", "later", status=2).err
    assert change in cli("merge", "run", "later", "-o", "both", status=2).err


def test_setting_the_old_default_goes_on_with_a_footnote(cli, serve):
    cli.run(ROW, server := serve(five), "--task", "fig", "--task", "apple")
    upgrade(cli, "grader", "int = 0", "int = 1\n    unheard_of: int = 7")
    cli.write(ROW, FILES[ROW].replace("grader: near", "grader: {type: near, tolerance: 0}"))
    row = cli.run(ROW, server).row
    assert (row["score"], row["reused"], len(server.requests)) == (25, 4, 16)
    note = {"setting": "plug-in wordgames", "expected": None, "actual": "versions 1.0 and 1.1"}
    assert note in row["deviations"] and note in cli.run(ROW, server).row["deviations"]
    run_into(cli, server, "later")
    assert cli("compare", "run", "later", "--json").row["difference"] == 0


def test_a_regrade_takes_the_new_default(cli, serve):
    cli.run(ROW, serve(five))
    upgrade(cli, "grader", "int = 0", "int = 1")
    (cli.folder / "site/wordgames/harness.py").unlink()  # Grading needs no harness.
    row = cli("regrade", "run", "--json").row
    assert (row["before"], row["after"]) == (25, 75)


def test_a_folder_without_options_or_versions_resumes(cli, serve):
    cli.run(ROW, server := serve(five))
    manifest = json.loads((cli.folder / "run/manifest.json").read_text())
    for key in ("attempt_options", "grade_options", "plugins"):
        del manifest["rows"][0][key]
    cli.write("run/manifest.json", json.dumps(manifest | {"minor": 0}))
    assert cli.run(ROW, server).row["reused"] == 8


def test_a_file_option_follows_its_definition_and_its_content_counts(cli, serve):
    cli.run(ROW, server := serve(five))
    (cli.folder / "words").rename(cli.folder / "moved")
    assert cli.run("moved/unaided.yaml", server).row["reused"] == 8
    cli.write("moved/skipped.txt", "fig")
    assert "reader.skip: was" in cli.run("moved/unaided.yaml", server, status=2).err


def test_a_plain_path_is_beside_its_file_and_is_fingerprinted_as_written(cli, serve):
    upgrade(cli, "reader", "skip: RelativeFile", "skip: Path")
    cli.write("skipped.txt", "fig plum apple")
    server = serve(five)
    result = cli.run(ROW, server)
    assert result.row["planned"] == 8 and "not the skipped.txt of the current folder" in result.err
    [row] = json.loads((cli.folder / "run/manifest.json").read_text())["rows"]
    assert row["attempt_fingerprint"]["reader"] == {"type": "word-list", "skip": "skipped.txt"}
    (cli.folder / "words/skipped.txt").unlink()
    result = run_into(cli, server, "later")
    assert result.row["planned"] == 4 and "that of the current folder is used" in result.err


def with_option(cli, option):
    """Give the grader one more option, which its grades' reasons show."""
    opening = "import os\nfrom pathlib import Path\nfrom typing import *\nimport evalkit\n"
    group = "class Rule(evalkit.Definition):\n    n: int = 1\n    at: Path | None = None\n"
    source = FILES["wordgames/grader.py"].replace("int = 0", f"int = 0\n    extra: {option}")
    source = source.replace('f"it is off by {miss}"', "repr(self.extra)")
    cli.write("site/wordgames/grader.py", opening + group + source)
    shutil.rmtree(cli.folder / "site/wordgames/__pycache__", ignore_errors=True)


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("tuple[Rule, ...]", "(Rule(),)", "(Rule(), Rule())"),
        ("dict[str, Rule]", "{'a': Rule()}", "{'a': Rule(n=2)}"),
        ("Rule | None", "None", "Rule()"),
        ("Path", "Path(__file__).with_name('a.txt')", "Path(__file__).with_name('b.txt')"),
        ("str", "'also-a-variable'", "'another'"),
        ("Callable", "str.lower", "str.upper"),
    ],
)
def test_a_changed_default_of_any_type_is_refused(cli, serve, kind, old, new):
    with_option(cli, f"{kind} = {old}")
    cli.run(ROW, server := serve(five), "--limit", 1, NAME="also-a-variable")
    with_option(cli, f"{kind} = {new}")
    assert "grader.extra" in cli.run(ROW, server, status=2).err


@pytest.mark.parametrize(
    ("option", "given"),
    [
        ("dict[str, frozenset[str]] = {'yes': frozenset('abcdefgh')}", ""),
        ("frozenset[str] = frozenset()", "extra: [a, b, c, d, e, f, g, h]"),
        ("tuple[Path, ...] = (Path(__file__),)", ""),
        ("Rule = Rule()", "extra: {at: words.txt}"),
        ("bytes = bytes([255])", ""),
        ("str = 'Bearer ' + os.environ['MY_TOKEN']", ""),
    ],
)
def test_the_same_options_resume_elsewhere_and_store_no_key(cli, serve, option, given):
    with_option(cli, option)
    cli.write(ROW, FILES[ROW].replace("grader: near", f"grader: {{type: near, {given}}}"))
    cli.run(ROW, server := serve(five), "--limit", 1, PYTHONHASHSEED="1", MY_TOKEN="open-sesame")
    for name in ("words", "site"):
        (cli.folder / name).rename(cli.folder / f"other-{name}")
    moved = {"PYTHONPATH": "other-site", "PYTHONHASHSEED": "2", "MY_TOKEN": "new-sesame"}
    assert cli.run(f"other-{ROW}", server, **moved).row["reused"] == 2
    assert "sesame" not in (cli.folder / "run/manifest.json").read_text()


def test_a_default_that_the_fingerprint_leaves_out_may_change(cli, serve):
    exempt = "{k: v for k, v in Grader.fingerprint(self).items() if k != 'extra'}"
    method = f"\n    def fingerprint(self): return {exempt}"
    with_option(cli, f"int = 4{method}")
    cli.run(ROW, server := serve(five))
    with_option(cli, f"int = 8{method}")
    assert cli.run(ROW, server).row["reused"] == 8
    upgrade(cli, "grader", "tolerance: int = 0", "tolerance: int = 1")
    assert "grader.tolerance: was 0" in cli.run(ROW, server, status=2).err


@pytest.mark.parametrize(
    ("kind", "given", "seen"),
    [
        ("Path | Literal['auto']", "auto", "'auto'"),
        ("Path | Literal['auto']", "a", "PosixPath('{}/a')"),
        ("list[tuple[str, Path]]", "[[gold, a]]", "[('gold', PosixPath('{}/a'))]"),
        ("dict[str, Rule]", "{k: {at: a}}", "{'k': Rule(n=1, at=PosixPath('{}/a'))}"),
    ],
)
def test_only_what_is_typed_as_a_path_is_put_beside_the_file(cli, serve, kind, given, seen):
    with_option(cli, kind)
    cli.write(ROW, FILES[ROW].replace("grader: near", f"grader: {{type: near, extra: {given}}}"))
    cli.run(ROW, serve(five), "--limit", 1)
    assert cli("export", "run").lines[0]["reason"] == seen.replace("{}", f"{cli.folder}/words")


@pytest.mark.parametrize("attempt", ["None, stop", "'5', 'finished'"])
def test_a_malformed_attempt_is_not_stored(cli, serve, attempt):
    upgrade(cli, "harness", "second.message.visible_text, stop", attempt)
    assert "must return an Attempt" in cli.run(ROW, server := serve(five), status=3).err
    upgrade(cli, "harness", attempt, "'5', stop")
    assert cli.run(ROW, server).row["score"] == 25


def test_a_regrade_names_an_unmet_need_and_does_not_store_it(cli, serve):
    cli.run(ROW, serve(five))
    need = "if task.id == 'fig': raise __import__('evalkit').UnmetNeed('no licence')"
    upgrade(cli, "grader", "numbers = ", f"{need}\n        numbers = ")
    assert "unaided/fig: no licence" in cli("regrade", "run", status=3).err
    assert "no licence" not in (cli.folder / "run/manifest.json").read_text()


def test_a_class_that_lacks_its_method_is_named(cli, serve):
    upgrade(cli, "grader", "def grade(", "def score(")
    assert "wordgames.grader:Near must define grade." in cli.run(ROW, serve(five), status=2).err


def test_a_harness_is_four_frames_from_the_scheduler(cli, serve):
    frames = "[it.name for it in __import__('traceback').extract_stack()]"
    upgrade(cli, "harness", "second.message.visible_text", f"' '.join({frames})")
    cli.run(ROW, serve(five), "--limit", 1)
    stack = cli("export", "run").lines[0]["reply"].split()
    assert len(stack[stack.index("_run_once") + 2 :]) <= 4, stack


def test_an_exception_that_may_quote_a_confidential_task_stays_out_of_the_log(cli, serve):
    upgrade(cli, "grader", "int(task.target)", "int(task.prompt)")
    cli.write("words/secret.yaml", "extends: unaided.yaml\nconfidential: true\n")
    result = cli.run("words/secret.yaml", server := serve(five), status=3)
    assert "grader error: ValueError" in result.err and "How many" not in result.err
    assert "How many" in cli("export", "run", "--reveal").lines[0]["error"]
    assert "How many" in cli.run(ROW, server, status=3).err


@pytest.mark.parametrize(
    ("module", "method"),
    [
        ("reader", "def deviations(self, data)"),
        ("reader", "def fetch(self, tasks, data)"),
        ("harness", "def needs_sandbox(self, task)"),
        ("grader", "def check(self, task)"),
        ("grader", "def judge_names(self)"),
        ("metric", "def of_task(self, grades)"),
    ],
)
def test_an_exception_outside_a_trial_names_its_line(cli, serve, module, method):
    source = FILES[f"wordgames/{module}.py"]
    upgrade(cli, module, source, f"{source}    {method}: return {{}}['absent']\n")
    said = cli.run(ROW, server := serve(five), status=2).err
    line = source.count("\n") + 1
    assert f"wordgames/{module}.py, line {line}, with KeyError('absent')" in said
    assert "Traceback" not in said and not server.requests


def test_a_readers_exception_does_not_quote_confidential_data(cli, serve):
    upgrade(cli, "reader", '{"word": word}', '{"word": {}[word]}')
    cli.write("words/secret.yaml", "extends: unaided.yaml\nconfidential: true\n")
    said = cli.run("words/secret.yaml", serve(five), status=2).err
    assert "with KeyError." in said and "'fig'" not in said


@pytest.mark.parametrize("value", ["100 * min(grades)", "None", "float('nan')"])
def test_a_metric_on_another_scale_is_refused_before_any_call(cli, serve, value):
    cli.run(ROW, server := serve(five))
    upgrade(cli, "metric", "min(grades)", value)
    assert "'worst' must give from 0 to 1" in cli("table", "run", status=2).err
    cli("run", "-s", ROW, "--base-url", server.url, "-o", "later", status=2)
    assert len(server.requests) == 16


@pytest.mark.parametrize("grader", ["{type: python, path: rule.py}", "near", "judge"])
def test_a_regrade_keeps_confidential_tasks_out_of_the_log(cli, serve, grader):
    cli.write(ROW, FILES[ROW] + "confidential: true\n")
    cli.run(ROW, serve(five))
    cli.write("words/rule.py", "def grade(task, attempt): return float(task.prompt)")
    failing = "raise __import__('evalkit').EvalkitError(task.prompt)"
    upgrade(cli, "grader", "numbers = ", f"{failing}\n        numbers = ")
    cli.write(ROW, FILES[ROW].replace("near", grader) + "confidential: true\n")
    judge = serve(lambda _: Refusal(400, "content policy: How many letters"))
    said = cli("regrade", "run", "--judge-model", "j", "--judge-base-url", judge.url, status=3).err
    assert " error: " in said and "How many" not in said


def test_a_plugins_harness_goes_on_from_its_checkpoint(cli, serve):
    server, options = serve(five), ("-a", "persistent", "--limit", 1, "-k", 1)
    cli.run(ROW, server, *options, "--budget-tokens", 30, status=3)
    assert cli.run(ROW, server, *options).row["incidents"] == {"resumed": 1}
    assert [len(asked.messages) for asked in server.requests] == [1, 3, 5]
