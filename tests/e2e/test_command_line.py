"""Help, completion, and the forms in which options can be given."""

import os
import pty
import re
import select
import subprocess
import sys
from pathlib import Path

import pytest

import evalkit
from evalkit.catalog.options import RunOptions
from tests.support.cli import right


@pytest.mark.parametrize("command", ["run", "nightly"])
def test_long_help_comes_in_sections(cli, command):
    sections = dict(re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", cli(command, "-h").out))
    assert "--limit" in sections["Rows and tasks"] and "--base-url" in sections["The model"]
    assert "--budget-tokens" in sections["Cost and time"]
    assert re.findall(r"(?m)^  (?:-\w, )?(--\S+)", sections["Options"]) == ["--config", "--help"]


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "evalkit", "nightly", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imports and not re.search(r"\| +(pydantic|yaml|asyncio)\n", imports)


@pytest.fixture
def tab(cli):
    """Types into a real bash, presses Tab, and gives the line as it then stands."""
    ours, theirs = pty.openpty()
    path = f"{Path(sys.executable).parent}:{cli.variables['PATH']}"
    variables = cli.variables | {"PATH": path, "TERM": "dumb", "HISTFILE": ""}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    bash = subprocess.Popen(
        ["bash", "--norc", "-i"], cwd=cli.folder, env=variables, start_new_session=True, **streams
    )
    os.write(ours, b'eval "$(evalkit completion bash)"\n')

    def complete(typed):
        # Ctrl-A goes to the start of the line, to make it the argument of an `echo`.
        os.write(ours, f"{typed}\t\x01echo $((6 * 7)): \n".encode())
        shown = ""
        while not (line := re.search(r"42: (.*)\r\n", shown)):
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 4096).decode()
        assert "Traceback" not in shown and "Warning" not in shown
        return line[1]

    yield complete
    bash.kill(), bash.wait(), os.close(ours), os.close(theirs)


def test_bash_completes_names_and_files(cli, tab):
    cli.sums(1, "mine/sums"), cli.write("broken.yaml", "endpoints: [")
    cli.write("evalkit.yaml", {"endpoints": {"fp4-build": {}}})
    cli.write("other.yaml", {"endpoints": {"bf16-build": {}}})
    for line in (
        "evalkit run --suite reas|oning",
        "evalkit run --suite mi|ne/",
        "evalkit run --suite=co|ding",
        "evalkit run --suite=mine --exclude=s|ums",
        "evalkit doctor --endpoint=|fp4-build",
        "evalkit run -b gpqa|-diamond",
        "evalkit run --suite mine -x s|ums",
        "evalkit run -m one -m two -a claude|-code",
        "evalkit doctor --endpoint |fp4-build",
        "evalkit run --config other.yaml --endpoint |bf16-build",
        "evalkit run --config broken.yaml --endpoint fp|",
        "evalkit run --config oth|er.yaml",
        "evalkit compare oth|er.yaml",
        "evalkit run --budget-t|okens",
    ):
        assert tab(line.partition("|")[0]) == line.replace("|", "")


@pytest.mark.parametrize(
    ("given", "tokens"),
    [
        ("5M", 5_000_000),
        ("4.1m", 4_100_000),
        ("500k", 500_000),
        ("2B", 2_000_000_000),
        ("1,000,000", 1_000_000),
        ("20_000", 20_000),
        (5e6, 5_000_000),
        ("2.5e6", 2_500_000),
    ],
)
def test_a_budget_takes_the_usual_abbreviations(given, tokens):
    assert RunOptions.of({"budget_tokens": given}).budget_tokens == tokens


@pytest.mark.parametrize("given", ["0", "-5M", "1.5", "1,5M", "1,500k", "5.000", "5MB", "M", True])
def test_an_unclear_budget_is_refused(given):
    with pytest.raises(evalkit.UsageError, match=r"--budget-tokens.*500k"):
        RunOptions.of({"budget_tokens": given})


def test_an_abbreviated_budget_works_as_flag_variable_and_keyword(cli, serve):
    suite, server = cli.sums(10), serve(right)  # Each call takes 15 tokens.
    flag = cli.run(suite, server, "-n", 1, "--budget-tokens", "0.03k", status=3)
    variable = cli.run(suite, server, "-n", 1, status=3, EVALKIT_BUDGET_TOKENS="0.06k")
    keyword = evalkit.run(
        suite, base_url=server.url, output=cli.folder / "run", concurrency=1, budget_tokens="0.09k"
    )
    assert [it["benchmarks"][0]["graded"] for it in (flag.json, variable.json, keyword)] == [
        2,
        4,
        6,
    ]


def test_a_second_value_is_pointed_out_and_not_shown(cli):
    twice = ("--api-key-env", "sk-first-secret", "--api-key-env=SECOND", "-k1", "--repeats", 2)
    repeatable = ("--task", "t0", "--task", "t1", "--yes", "--yes")
    result = cli.run(cli.sums(3), None, "-a", "oracle", *twice, *repeatable)
    assert re.findall(r"Warning: (\S+) takes one", result.err) == ["--api-key-env", "--repeats"]
    assert result.row["planned"] == 4 and "secret" not in result.err
    assert "--format takes one value" in cli("table", "--format", "csv", "--format", "json").err


def test_a_keyword_with_two_values_is_pointed_out(cli, caplog):
    evalkit.run(cli.sums(3), harness="oracle", limit=[1, 2], dry_run=True)
    assert "`limit` takes one value" in caplog.text


def test_clean_fails_over_a_faulty_config_only_if_it_was_named(cli):
    cli.write("evalkit.yaml", {"sandbx": 1})
    no_engine = {"DOCKER_HOST": f"unix://{cli.folder}/none"}
    assert "Only this machine was cleaned. evalkit.yaml" in cli("clean", **no_engine).err
    assert "sandbx" in cli("clean", "--config", "evalkit.yaml", status=2, **no_engine).err
