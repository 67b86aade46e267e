"""What the README and the manual point at exists, and their first examples run."""

import re
from typing import get_args

import pytest
import yaml
from pydantic import BaseModel

from evalkit.catalog.config import Config, read_config
from evalkit.cli import cli as evalkit
from tests.support.cli import ROOT

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]
CONFIGURATION = ROOT / "docs/configuration.md"
FLAG = r"(?<![\w-])--?[a-z][\w-]*"
FENCED = r"(?ms)^```.*?^```"
OF_OTHER_PROGRAMS = {"--num-cpus", "--size", "--request-timeout-secs"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(FENCED, "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flags(*commands):
    return {"--help", *(flag for it in commands for param in it.params for flag in param.opts)}


@each_page
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)


@each_page
def test_commands_and_flags_exist(page):
    spans = re.findall(r"`([^`]+)`", prose(page))
    lines = "".join(re.findall(FENCED, page.read_text())).splitlines()
    for verb, rest in re.findall(r"(?m)^evalkit (\w\S*)([^#\n]*)", "\n".join(spans + lines)):
        assert set(re.findall(FLAG, rest)) <= flags(evalkit.commands[verb]), (verb, rest)
    named = re.findall(FLAG, " ".join(span for span in spans if span.startswith("-")))
    assert set(named) - OF_OTHER_PROGRAMS <= flags(*evalkit.commands.values())


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.+?\]\((docs/.+?)\)", PAGES[0].read_text())
    assert sorted(ROOT / path for path in listed) == MANUAL


def installs_by_name(text):
    """The name belongs to another project in the package index, so it needs a path or a URL."""
    extra = r"\bevalkit\[[^\]\n]*\](?! @ )"
    bare = r"\b(?:install|add) (?:-\S+ )*['\"]?evalkit(?![\w/\[-]| @ )"
    return re.findall(f"{extra}|(?:pipx?|uv|uv tool) {bare}", text)


@pytest.mark.parametrize(
    ("command", "is_by_name"),
    [
        ("pip install 'evalkit[ray]'", True),
        ("pip install -U evalkit", True),
        ("pip install '.[ray]'", False),
        ("pip install 'evalkit[ray] @ git+URL'", False),
    ],
)
def test_an_install_by_name_is_recognised(command, is_by_name):
    assert bool(installs_by_name(command)) == is_by_name


def test_nothing_says_to_install_evalkit_by_name():
    folders = (".github", "evalkit", "suites", "harnesses")
    files = [*PAGES, *(file for folder in folders for file in (ROOT / folder).rglob("*.y*ml"))]
    assert [file for file in files if installs_by_name(file.read_text())] == []


def keys_within(annotation):
    """The fields of every model that a value of this type can hold, at any depth."""
    keys = set()
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            keys |= {name} | keys_within(field.annotation)
    for argument in get_args(annotation):
        keys |= keys_within(argument)
    return keys


def test_the_configuration_page_has_every_key_and_no_other():
    sections = dict(re.findall(r"(?ms)^## `(\w+)`\n(.*?)(?=^## |\Z)", prose(CONFIGURATION)))
    assert sections.keys() == Config.model_fields.keys()
    for name, text in sections.items():
        keys = keys_within(Config.model_fields[name].annotation)
        first_cells = " ".join(re.findall(r"(?m)^\| (`.+?) \|", text))
        assert keys <= set(re.findall(r"`(\w+)`", text)), name
        assert set(re.findall(r"`(\w+)`", first_cells)) <= keys, name


def test_the_configuration_examples_load(tmp_path):
    shown = set()
    for text in re.findall(r"(?ms)^```yaml\n(.*?)^```", CONFIGURATION.read_text()):
        (tmp_path / "evalkit.yaml").write_text(text)
        loaded = read_config(tmp_path / "evalkit.yaml").model_fields_set
        assert loaded == yaml.safe_load(text).keys()
        shown |= loaded
    assert shown == Config.model_fields.keys()


def test_the_validation_page_has_each_of_the_cards_rows_once(cli):
    rows = [row["id"] for row in cli("list", "--suite", "all", "--json").json]
    first_cells = " ".join(re.findall(r"(?m)^\| (`.+?) \|", prose(ROOT / "docs/validation.md")))
    named = re.findall(r"`([\w-]+)`", first_cells)
    assert sorted(name for name in named if name in rows) == sorted(rows)


def example(page, language):
    return re.search(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text())[1]


@pytest.mark.parametrize("grader", ["{type: numeric}", "{type: python, path: ending.py}"])
def test_the_first_benchmark_and_grader_run_as_written(cli, serve, grader):
    cli.write("row.yaml", example("benchmarks.md", "yaml").replace("{type: numeric}", grader))
    cli.write("questions.jsonl", example("benchmarks.md", "json"))
    cli.write("ending.py", example("graders.md", "python"))
    assert cli.run("row.yaml", serve(lambda _: "Answer: 42")).row["score"] == 100
