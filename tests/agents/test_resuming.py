"""The real agent programs go on from a checkpoint, and the model hardly notices."""

import json
import signal
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import pytest
import yaml
from docker.errors import APIError

from evalkit.gateway.alignment import RESUME_PROMPT
from evalkit.gateway.resuming import INTERRUPTED, SERVERS_RESTARTED, SUBAGENTS_STOPPED
from evalkit.sandbox.owner import OWNER_LABEL
from tests.agents.test_programs import MCP_SERVER
from tests.support.agents import shell
from tests.support.cli import ROOT, wait_until
from tests.support.server import Call, Reply, text_of
from tests.support.slow import slow_after
from tests.support.tasks import write_task
from tests.support.watching import never

pytestmark = pytest.mark.usefixtures("agents")

PROGRAMS = ["claude-code", "kimi-code", "codex"]
OFFLINE = '[environment]\nnetwork_mode = "no-network"\nworkdir = "/tmp"\n'
GONE = "every process that was running has ended"
STOP = object()
"""In a play, a call that is left unanswered while the run is stopped."""


class Play:
    """Answers each call with the next line: a command, a function of the request, or `STOP`."""

    def __init__(self, cli, serve, benchmark, program, lines, *flags):
        self._cli, self._lines, self._stops = cli, list(lines), 0
        self.server = serve(self.answer)
        self.requests = self.server.requests
        where = ("--base-url", self.server.url, "-o", "run", "--json")
        self._arguments = ("run", "--suite", benchmark, "-a", program, *where, *flags)

    def answer(self, asked):
        line = self._lines.pop(0) if self._lines else Reply("Done.")
        if line is STOP:
            return self.stop()
        id = f"functions.shell:{asked.number}"  # As Kimi's models write it.
        reply = shell(asked, line, id) if isinstance(line, str) else line
        reply = reply(asked) if callable(reply) else reply
        if isinstance(reply, Reply):
            return replace(reply, reasoning=f"Thought {asked.number}.")
        return reply

    def stop(self):
        self._stops += 1
        return never()

    def run_to_stop(self, condition=None, is_saved=True):
        stops, running = self._stops, self._cli.start(*self._arguments)
        self._pid = running.pid
        wait_until(lambda: running.out or (condition() if condition else self._stops > stops))
        running.send_signal(signal.SIGTERM)
        said = self._cli.finish(running, 143).err
        assert ("Saved 1 unfinished trial" if is_saved else "gets no checkpoints") in said

    def is_running(self, engine, command):
        """In this run's container, since tests beside it run the same commands."""
        with suppress(APIError):  # A container may be starting or ending.
            containers = engine.containers(filters={"label": "evalkit.task=log"})
            own = (it for it in containers if f"/{self._pid}/" in it["Labels"][OWNER_LABEL])
            rows = (row for it in own for row in engine.top(it)["Processes"] or ())
            return any(row[-1] == command for row in rows)

    def run_to_end(self, incident="resumed"):
        row = self._cli(*self._arguments).row
        assert (row["score"], row["gave_up"]) == (100, 0)
        assert incident in row["incidents"] and len(row["incidents"]) == 1
        assert RESUME_PROMPT.text not in json.dumps([it.body for it in self.requests])


def logging(cli, expected, toml=OFFLINE):
    return write_task(cli, "log", f'[ "$(xargs < /tmp/log)" = "{expected}" ]', toml)


def assert_each_extends_the_last(requests):
    for earlier, later in pairwise(requests):
        assert later.messages[: len(earlier.messages)] == earlier.messages
        assert later.body["tools"] == earlier.body["tools"]


def stored(cli):
    entries = map(json.loads, (cli.folder / "run/transcripts.jsonl").open())
    return [(it["role"], it.get("content", "")) for it in entries if it["role"] != "note"]


@pytest.mark.parametrize("program", slow_after(2, PROGRAMS))
def test_the_model_is_sent_the_same_request_and_told_only_of_lost_processes(cli, serve, program):
    # On a very busy disk a program may not have stored even its prompt, and would start again.
    stored_prompt = "until grep -rqs 'Do log' /logs/agent/projects /logs/agent/sessions"
    lines = [
        f"echo a >> log; {stored_prompt}; do sleep 0.1; done",
        STOP,
        "echo b >> log; setsid sleep 600 > /dev/null 2>&1 & sleep 0.2",
        STOP,
        "echo c >> log",
    ]
    toml = f'[agent]\nuser = "nobody"\n{OFFLINE}'
    play = Play(cli, serve, logging(cli, "a b c", toml), program, lines)
    play.run_to_stop()
    play.run_to_stop()
    play.run_to_end()
    _, first_cut, first_again, second_cut, second_again, last = play.requests
    assert first_again.body == first_cut.body
    *same, notice = second_again.messages
    assert (same, notice["role"], GONE in text_of(notice)) == (second_cut.messages, "user", True)
    assert [it["role"] for it in last.messages[len(same) + 1 :]] == ["assistant", "tool"]
    assert_each_extends_the_last(play.requests)
    thoughts = [it["reasoning_content"] for it in last.messages if it["role"] == "assistant"]
    assert thoughts == ["Thought 0.", "Thought 2.", "Thought 4."]
    ids = [it["tool_call_id"] for it in last.messages if it["role"] == "tool"]
    assert ids == [f"functions.shell:{number}" for number in (0, 2, 4)]
    assert stored(cli) == [
        *((it["role"], text_of(it)) for it in last.messages),
        ("assistant", "Done."),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_command_that_a_stop_cuts_short_is_not_run_again(cli, serve, docker_engine, program):
    def two_calls(asked):
        commands = ("echo quick-$((6 * 7))", "echo a >> log; sleep 601")
        return Reply(calls=[shell(asked, it, "functions.shell:0").calls[0] for it in commands])

    play = Play(cli, serve, logging(cli, "a b"), program, [two_calls, STOP, "echo b >> log"])
    play.run_to_stop(lambda: play.is_running(docker_engine, "sleep 601"))
    play.run_to_stop()
    play.run_to_end()
    quick, cut = play.requests[1].results
    assert ("quick-42" in quick, cut.startswith(INTERRUPTED)) == (True, True)
    assert play.requests[2].body == play.requests[1].body
    assert_each_extends_the_last(play.requests)


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("stop_in", ["summary", "next call", "call before"])
def test_a_program_compacts_its_history_around_a_stop(cli, serve, program, stop_in):
    def filling(asked):
        return shell(
            asked, "echo c >> log", usage={"prompt_tokens": 1040000, "completion_tokens": 5}
        )

    lines = [
        "echo a >> log",
        "echo b >> log",
        filling,
        Reply("<summary>I logged three letters.</summary>"),
    ]
    lines.insert({"call before": 2, "summary": 3, "next call": 4}[stop_in], STOP)
    lines += ["echo d >> log", STOP, "echo e >> log"]
    play = Play(cli, serve, logging(cli, "a b c d e"), program, lines)
    play.run_to_stop()
    play.run_to_stop()
    play.run_to_end()
    assert "summary" in text_of(play.requests[3 if stop_in == "next call" else 4].messages[-1])
    last = json.dumps(play.requests[-1].messages)
    assert ("I logged three letters." in last, "echo a" in last) == (True, False)
    assert SUBAGENTS_STOPPED not in last and "No response requested" not in last
    assert_each_extends_the_last(play.requests[4 if stop_in == "next call" else 5 :])


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
def test_after_a_stop_in_a_subagent_the_main_agent_goes_on_and_is_told(cli, serve, program):
    def script(asked):
        if "Do log." not in asked.prompt:
            return play.stop() if asked.turn else shell(asked, "echo a >> log")
        if not asked.turn and program == "codex":
            return Reply(calls=[Call("multi_agent_v1__spawn_agent", {"message": "Help."})])
        if not asked.turn:
            return Reply(calls=[Call("Agent", {"description": "Helps", "prompt": "Help."})])
        if SUBAGENTS_STOPPED not in asked.prompt:
            return never() if program == "codex" else Reply("I will wait for it.")
        return "Done." if "echo b" in json.dumps(asked.messages) else shell(asked, "echo b >> log")

    play = Play(cli, serve, logging(cli, "a b"), program, [script] * 20)
    play.run_to_stop()
    play.run_to_end()
    assert_each_extends_the_last([it for it in play.requests if "Do log." in it.prompt])


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
def test_mcp_servers_and_the_system_prompt_are_back_and_the_model_is_told(cli, serve, program):
    def stamp(asked):
        [name] = [name for name in asked.tools if "stamp" in name]
        return Reply(calls=[Call(name, {"word": "approved"})])

    servers = (
        '[[environment.mcp_servers]]\nname = "office"\ntransport = "stdio"\ncommand = "python3"\n'
        f'args = ["-c", {json.dumps(MCP_SERVER)}]\n'
    )
    benchmark = write_task(cli, "form", "grep -qx approved /tmp/done", OFFLINE + servers)
    benchmark.write_text(benchmark.read_text() + "system: Mind the forms.\n")
    play = Play(cli, serve, benchmark, program, ["true", STOP, stamp])
    play.run_to_stop()
    play.run_to_end()
    notice = {"role": "user", "content": SERVERS_RESTARTED}
    assert play.requests[2].messages == [*play.requests[1].messages, notice]
    assert_each_extends_the_last(play.requests)


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_later_step_goes_on_with_its_own_session(cli, serve, program):
    verdict = "#!/bin/sh\ngrep -cx {} /tmp/log > /logs/verifier/reward.txt\n"
    files = {}
    for name in ("a", "b"):
        files[f"steps/{name}/instruction.md"] = f"Log the letter {name}."
        files[f"steps/{name}/tests/test.sh"] = verdict.format(name)
    toml = f'{OFFLINE}[[steps]]\nname = "a"\n[[steps]]\nname = "b"\n'
    lines = ["echo a >> log", Reply("Done."), "echo b >> log", STOP]
    play = Play(cli, serve, write_task(cli, "log", toml=toml, **files), program, lines)
    play.run_to_stop()
    play.run_to_end()
    assert play.requests[4].body == play.requests[3].body
    assert "letter a" not in play.requests[4].prompt


@pytest.mark.slow
@pytest.mark.parametrize("stop_in", ["tests", "next step"])
def test_a_later_step_is_told_that_an_earlier_ones_server_is_gone(
    cli, serve, docker_engine, stop_in
):
    files = {}
    for name, wait in (("a", "sleep 3"), ("b", "")):
        files[f"steps/{name}/instruction.md"] = f"Do {name}."
        files[f"steps/{name}/tests/test.sh"] = (
            f"#!/bin/sh\n{wait}\necho 1 > /logs/verifier/reward.txt\n"
        )
    toml = f'{OFFLINE}[[steps]]\nname = "a"\n[[steps]]\nname = "b"\n'
    lines = ["setsid sleep 600 > /dev/null 2>&1 &", Reply("Done."), "true"]
    benchmark, in_tests = write_task(cli, "log", toml=toml, **files), stop_in == "tests"
    play = Play(cli, serve, benchmark, "claude-code", lines if in_tests else [*lines, STOP])
    play.run_to_stop((lambda: play.is_running(docker_engine, "sleep 3")) if in_tests else None)
    play.run_to_end()
    assert "Do b." in play.requests[-1].prompt and GONE in play.requests[-1].prompt


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_that_has_lost_its_session_starts_again(cli, serve, program):
    lose = "echo a >> log; cd /logs/agent; rm -r projects sessions *.sqlite* session_index.jsonl"
    lines = [f"({lose}; touch projects sessions)", STOP, "echo b >> log"]
    play = Play(cli, serve, logging(cli, "b"), program, lines)
    play.run_to_stop()
    play.run_to_end("reattempted")


@pytest.mark.slow
@pytest.mark.parametrize(("program", "key"), [("claude-code", "file_path"), ("kimi-code", "path")])
def test_a_file_that_was_read_before_a_stop_can_be_edited_after_it(cli, serve, program, key):
    read = Reply(calls=[Call("Read", {key: "/tmp/log"})])
    edit = Reply(calls=[Call("Edit", {key: "/tmp/log", "old_string": "a", "new_string": "b"})])
    lines = ["echo a c > log", read, STOP, edit, STOP]
    play = Play(cli, serve, logging(cli, "b c"), program, lines)
    play.run_to_stop()
    play.run_to_stop()
    play.run_to_end()
    assert_each_extends_the_last(play.requests)


@pytest.mark.slow
def test_claude_codes_shell_is_in_the_folder_where_it_was(cli, serve):
    lines = ["mkdir 'a b'; cd 'a b'", STOP, STOP, "pwd > /tmp/log; cd ..", "pwd >> /tmp/log"]
    play = Play(cli, serve, logging(cli, "/tmp/a b /tmp"), "claude-code", lines)
    play.run_to_stop()
    play.run_to_stop()
    play.run_to_end()
    assert play.requests[1].body == play.requests[2].body == play.requests[3].body


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_stop_after_the_final_reply_costs_no_call(cli, serve, docker_engine, program):
    benchmark = logging(cli, "a")
    command = yaml.safe_load((ROOT / f"harnesses/{program}.yaml").read_text())["command"]
    command += '{{ "" if is_resumed else "exec sleep 602" }}'
    harness = {"name": program, "command": command, "output": "another name.txt"}
    cli.write(benchmark.name, yaml.safe_load(benchmark.read_text()) | {"harness": harness})
    play = Play(cli, serve, benchmark, program, ["echo a >> log", Reply("It is logged.")])
    play.run_to_stop(lambda: play.is_running(docker_engine, "sleep 602"))
    play.run_to_end()
    assert (len(play.requests), cli("export", "run").lines[0]["reply"]) == (2, "It is logged.")


@pytest.mark.slow
def test_the_file_of_a_lent_judge_is_not_taken_for_the_images_own(cli, serve):
    toml = OFFLINE + 'env.OPENAI_API_KEY = "${OPENAI_API_KEY}"\n'
    benchmark = write_task(cli, "log", "[ -e /tmp/log ] && [ ! -e /etc/codex/*.original ]", toml)
    lines = ["true", STOP, "grep openai_base_url /etc/codex/config.toml && touch log"]
    judge = ("--judge-base-url", serve(None).url, "--judge-model", "wise")
    play = Play(cli, serve, benchmark, "codex", lines, *judge)
    play.run_to_stop()
    play.run_to_end()


OWN_AGENT = """
import json, os, subprocess, sys, urllib.request
session, is_resumed = "/logs/agent/session.json", sys.argv[1] == "True"
messages = json.load(open(session)) if is_resumed else []
messages.append({"role": "user", "content": sys.stdin.read()})
while True:
    json.dump(messages, open(session, "w"))
    print("asking", flush=True)
    request = urllib.request.Request(
        os.environ["URL"] + "/v1/chat/completions",
        json.dumps({"messages": messages}).encode(),
        {"Authorization": "Bearer " + os.environ["TOKEN"]},
    )
    reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
    if reply["content"] == "Done.":
        break
    messages += [reply, {"role": "user", "content": subprocess.getoutput(reply["content"])}]
"""


@pytest.mark.parametrize(
    ("resume", "expected", "incident"),
    [
        ({"lag_sec": 0}, "a b", "resumed"),
        ({"lag_sec": 0, "prepare": "exit 3"}, "b", "reattempted"),
        ({"replace": {"--a-flag-of-another-command": ""}}, "b", "reattempted"),
    ],
)
def test_a_users_agent_resumes_as_its_file_says(cli, serve, resume, expected, incident):
    cli.write("agent.py", OWN_AGENT)
    definition = {
        "type": "program",
        "script": "agent.py",
        "command": "python3 {{ script }} {{ is_resumed }} < {{ prompt_file }}",
        "probe": "[ ! -e /tmp/log ]",
        "variables": {"URL": "{{ url }}", "TOKEN": "{{ token }}"},
    }
    agent = cli.write("mine.yaml", definition | {"resume": resume})
    lines = [Reply("echo a >> log; echo one"), STOP, Reply("echo b >> log; echo two")]
    play = Play(cli, serve, logging(cli, expected), agent, lines)
    play.run_to_stop(is_saved="replace" not in resume)
    # The section is no part of the fingerprint, so the run is not refused.
    cli.write("mine.yaml", definition | {"resume": resume | {"lag_sec": 0.01}})
    play.run_to_end(incident)
    if incident == "resumed":
        assert play.requests[2].body == play.requests[1].body
        assert b"asking\n" * 4 in cli.stored_bytes()


def test_a_replacement_that_would_break_the_command_is_refused_at_once(cli):
    definition = {"type": "program", "command": "a {{ home }} -m", "resume": {"replace": {"m": ""}}}
    agent = cli.write("mine.yaml", definition)
    said = cli.run(logging(cli, ""), None, "-a", agent, "--dry-run", status=2).err
    assert "`resume.replace` changes part" in said
