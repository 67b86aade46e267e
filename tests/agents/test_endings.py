"""How a program's trial ends when the endpoint, the clock or the program itself fails."""

import pytest

from tests.support.agents import finish, following, shell
from tests.support.server import Refusal, Reply
from tests.support.tasks import write_task

pytestmark = pytest.mark.usefixtures("agents")

OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'
ASK = """
import json, os, sys, urllib.request
body = {"messages": [{"role": "user", "content": open(sys.argv[1]).read()}]}
headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
url = os.environ["URL"] + "/v1/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
"""


def own_agent(cli, command):
    """A user's definition, in which `ask` makes one call."""
    cli.write("agents/ask.py", ASK)
    definition = {
        "type": "program",
        "script": "ask.py",
        "command": "ask() { python3 {{ script }} {{ prompt_file }}; }\n" + command,
        "variables": {"URL": "{{ url }}", "TOKEN": "{{ token }}"},
    }
    return "-a", cli.write("agents/mine.yaml", definition)


def task(cli, seconds=600):
    return write_task(cli, "touch", toml=f"[agent]\ntimeout_sec = {seconds}\n{OFFLINE}")


@pytest.mark.parametrize("refusal", [Refusal(500), Refusal(400, "a part is malformed")])
def test_a_failed_call_is_an_error_whatever_the_program_says(cli, serve, refusal):
    agent = own_agent(cli, "touch /tmp/done; ask; echo All went well; exit 0")
    row = cli.run(task(cli), serve(lambda _: refusal), *agent, "--retries", 0, status=3).row
    assert (row["graded"], row["reason"]) == (0, "1 endpoint error")


def test_a_used_up_quota_stops_the_run(cli, serve):
    server = serve(lambda _: Refusal(429, "insufficient balance"))
    result = cli.run(task(cli), server, *own_agent(cli, "ask; sleep 600"), status=3)
    assert ("quota" in result.err, result.row["graded"]) == (True, 0)


@pytest.mark.parametrize(
    ("answer", "command", "outcome"),
    [
        ("Hm.", "ask; exit 1", "gave_up"),
        ("Hm.", "ask; exit {{ step_limit_status }}", "step_limit"),
        ("Hm.", "ask; echo busy; sleep 600", "timed_out"),
        (Reply("Hm", finish="length"), "ask; exit 1", "truncated"),
        (Refusal(400, "the prompt is too long"), "ask", "overflow"),
    ],
)
def test_an_agent_that_stops_short_is_graded_and_counted(cli, serve, answer, command, outcome):
    agent = own_agent(cli, f"touch /tmp/done; {command}")
    row = cli.run(task(cli, 4 if "sleep" in command else 600), serve(lambda _: answer), *agent).row
    assert (row["score"], row[outcome]) == (100, 1)
    assert b'"agent/output.txt"' in cli.stored_bytes()


@pytest.mark.parametrize(
    ("first", "command", "incident"),
    [
        (
            Reply("So", lingers=600),
            "timeout 3 python3 {{ script }} {{ prompt_file }}; ask",
            "redrawn",
        ),
        (Reply("Hm.<|close|>think<|sep|>Done."), "ask", "leaked_markup"),
    ],
)
def test_a_programs_calls_have_incidents_too(cli, serve, first, command, incident):
    server = serve(lambda asked: "Done." if asked.number else first)
    assert cli.run(task(cli), server, *own_agent(cli, command)).row["incidents"] == {incident: 1}
    assert cli("export", "run").lines[0]["reply"] == "Done."


def test_a_program_that_waits_out_its_time_for_a_hung_server_is_an_error(cli, serve):
    server, flags = serve(lambda _: Reply("Late.", silence=600)), ("--trial-retries", 0)
    result = cli.run(task(cli, 5), server, *own_agent(cli, "ask"), *flags, status=3)
    assert (result.row["graded"], "no token" in result.err) == (0, True)


def test_a_program_that_never_calls_the_model_is_an_error(cli, serve):
    agent = own_agent(cli, "echo This version is retired.")
    result = cli.run(task(cli), serve(finish), *agent, "--trial-retries", 0, status=3)
    assert (result.row["reason"], "retired" in result.err) == ("1 set-up error", True)


@pytest.mark.parametrize(
    ("answer", "command", "reason"),
    [
        ("Hm.", "sleep 600", "1 set-up error"),
        (Refusal(400, "a part is malformed"), "until ask; do :; done", "1 endpoint error"),
        (Refusal(503), "ask & sleep 1.5; kill $!", "1 endpoint error"),
    ],
)
def test_a_model_that_had_no_fair_try_is_not_graded(cli, serve, answer, command, reason):
    server = serve(lambda asked: answer if asked.number else "Hm.")
    agent = own_agent(cli, command if answer == "Hm." else f"ask; {command}")
    benchmark = task(cli, 4 if command == "sleep 600" else 60)
    assert (
        cli.run(benchmark, server, *agent, "--trial-retries", 0, status=3).row["reason"] == reason
    )


def test_an_mcp_server_that_does_not_start_is_an_error(cli, serve):
    broken = (
        '[[environment.mcp_servers]]\nname = "office"\ntransport = "stdio"\ncommand = "false"\n'
    )
    benchmark = write_task(cli, "form", toml=OFFLINE + broken)
    result = cli.run(benchmark, serve(finish), "-a", "claude-code", "--trial-retries", 0, status=3)
    assert (result.row["reason"], "office" in result.err) == ("1 set-up error", True)


def test_the_clock_stops_while_a_call_is_retried(cli, serve):
    busy = Refusal(429, headers={"Retry-After": "6"})
    server = serve(lambda asked: "Fine." if asked.number else busy)
    row = cli.run(task(cli, 5), server, *own_agent(cli, "ask && touch /tmp/done")).row
    assert (row["score"], row["timed_out"]) == (100, 0)


def test_a_models_name_stays_text_in_the_command(cli, serve):
    agent = own_agent(cli, "ask; echo {{ model }}")
    row = cli.run(task(cli), serve(finish), *agent, "-m", "m; touch /tmp/done").row
    assert row["score"] == 0


def test_a_misspelt_template_value_is_refused_with_its_line(cli, serve):
    result = cli.run(task(cli), serve(finish), *own_agent(cli, "echo {{ modle }}"), status=2)
    assert "mine.yaml, line 3" in result.err
    assert "Did you mean 'model'?" in result.err


def test_claude_code_loses_no_turn_to_repeated_ids_or_a_cut_stream(cli, serve):
    def careless(asked):
        if asked.number == 1:
            return shell(asked, "touch /tmp/unseen", content="Half a repl", is_cut=True)
        if asked.turn < 3:
            return shell(asked, f"echo step {asked.turn} | tee -a /tmp/done", id="Bash:0")
        return finish(asked)

    server = serve(careless)
    test = "[ $(wc -l < /tmp/done) = 3 ] && [ ! -e /tmp/unseen ]"
    benchmark = write_task(cli, "steps", test, OFFLINE)
    assert cli.run(benchmark, server, "-a", "claude-code").row["score"] == 100
    assert [result[:6] for result in server.requests[-1].results] == ["step 0", "step 1", "step 2"]
    assert server.requests[1].body == server.requests[2].body
    assert b"Half a repl" not in cli.stored_bytes()


def test_claude_code_compacts_its_history_after_an_overflow(cli, serve):
    steps = following("echo one", "echo two", "echo three")

    def cramped(asked):
        if asked.number == 3:
            return Refusal(400, "Your request exceeded model token limit")
        if asked.number < 3:
            return steps(asked)
        if asked.number == 4:
            return "<summary>Three words were echoed.</summary>"
        assert "Three words were echoed." in asked.prompt
        return shell(asked, "touch /tmp/done") if asked.number == 5 else finish(asked)

    row = cli.run(task(cli), serve(cramped), "-a", "claude-code").row
    assert (row["score"], row["overflow"]) == (100, 0)


@pytest.mark.slow
def test_six_minutes_of_silence_make_one_request(cli, serve):
    """Reported elsewhere: an agent program gives up on a silent model and asks again.

    https://github.com/meridianlabs-ai/inspect_swe/pull/99
    """
    server = serve(lambda a: finish(a) if a.turn else shell(a, "touch /tmp/done", silence=360))
    assert cli.run(task(cli, 900), server, "-a", "claude-code").row["score"] == 100
    assert [asked.turn for asked in server.requests] == [0, 1]
