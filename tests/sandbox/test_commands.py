"""The contract for commands, on every backend."""

import asyncio
import tracemalloc

import pytest

from evalkit.core.concurrency import in_background
from evalkit.core.environment import Resources
from evalkit.core.errors import SandboxWrecked
from evalkit.core.sandbox import STDERR, STDOUT, CommandResult
from evalkit.sandbox import limits
from evalkit.sandbox.base import finish

pytestmark = pytest.mark.anyio


async def sleepers(sandbox):
    """The durations of the running `sleep 9..` commands."""
    listing = await sandbox.administer("cat /proc/[0-9]*/cmdline 2>/dev/null")
    words = listing.output.split("\0")
    pairs = zip(words, words[1:], strict=False)  # noqa: RUF007
    return sorted(int(last) for first, last in pairs if first == "sleep" and last[0] == "9")


async def test_output_and_status_are_exact(sandbox):
    """Reported elsewhere: output that is not UTF-8 loses the trial.

    https://github.com/UKGovernmentBEIS/inspect_k8s_sandbox/issues/206
    """
    shell = sandbox.shell()
    for command, expected in {
        "echo out; echo err >&2; printf end; false": CommandResult(1, "out\nerr\nend"),
        "": CommandResult(0, ""),
        "cat <<'END'\n$HOME {x} 'é' \\n\nEND": CommandResult(0, "$HOME {x} 'é' \\n\n"),
        r"printf 'a\377b\036'": CommandResult(0, "a\ufffdb\x1e"),
        "echo \ud800": CommandResult(0, "\ufffd\n"),
        "read answer || cat; echo no input": CommandResult(0, "no input\n"),
        "echo named > /dev/stderr": CommandResult(0, "named\n"),
        "yes | head -n 1": CommandResult(0, "y\n"),
        f"echo {'x' * 200_000} | wc -c": CommandResult(0, "200001\n"),
    }.items():
        assert await shell.run(command, 60) == expected


async def test_no_command_confuses_the_shell(sandbox):
    shell = sandbox.shell()
    for command in [
        "echo 'open",
        "echo $(",
        'echo "$(if)"',
        "(echo ${missing?}); (. /missing)",
        "if then fi",
        "cat <<END",
        "echo \\",
        "echo $((1/0))",
        "echo ${missing?}",
        "echo a\0b",
        "break; return",
        "exec >/dev/null 2>&1 </dev/null 7>&- 8>&-",
        "exec true",
        "set -e; false",
        "kill -s KILL $$",
        "kill 0",
        "kill -s KILL 0",
        "cat /proc/[0-9]*/cmdline; set",
        "printf() { :; }; IFS=1; PATH=; set -u",
    ]:
        assert not (await shell.run(command, 60)).timed_out, command
        result = await shell.run("echo fine", 60)
        assert result.ok and result.output.endswith("fine\n"), command


async def test_tracing_shows_only_the_command(sandbox):
    shell = sandbox.shell()
    await shell.run("set -x", 60)
    assert (await shell.run("true", 60)).output.lstrip("+") == " true\n"


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("while :; do :; done", None)])
async def test_state_outlives_the_shell(sandbox, ending, status):
    shell = sandbox.shell(variables={"GIVEN": "g"})
    await shell.run("mkdir 'a b'; cd 'a b'; export SHARED='x\ny'; own=z", 60)
    result = await shell.run(f"echo once >> /tmp/runs; {ending}", 60 if status else 0.5)
    assert result.exit_code == status
    assert "new shell" in result.note
    result = await shell.run(
        """pwd; sh -c 'echo "$SHARED$own"'; echo $own$GIVEN; cat /tmp/runs""", 60
    )
    assert result == CommandResult(0, "/app/a b\nx\ny\nzg\nonce\n")


async def test_timeout_kills_that_command_and_no_other(sandbox):
    shell = sandbox.shell()
    earlier = "sleep 901 & (until [ -e go ]; do sleep 0.05; done; sleep 902) &"
    assert (await shell.run(earlier, 60)).ok
    result = await shell.run(
        "echo partial; touch go; sleep 903 & (setsid env -i sleep 904 &); "
        "trap '' TERM; sleep 905; touch after",
        1.5,
    )
    assert (result.exit_code, result.output) == (None, "partial\n")
    assert await sleepers(sandbox) == [901, 902]
    assert (await shell.run("ls", 60)).output == "go\n"


async def test_a_prompt_that_asks_forever_is_killed(sandbox):
    """Reported elsewhere: a command that waits for input stalls the run.

    https://github.com/modelscope/evalscope/issues/1685
    """
    shell = sandbox.shell()
    asking = "sh -c 'sleep 901 & until read answer; do echo Continue?; sleep 0.1; done'"
    result = await shell.run(asking, 1)
    assert (result.exit_code, result.output[:9]) == (None, "Continue?")
    assert await sleepers(sandbox) == []
    assert (await shell.run("true", 60)).ok


async def test_settle_kills_a_cancelled_command(sandbox, eventually):
    running = asyncio.create_task(sandbox.run("sleep 901"))
    await eventually(lambda: sleepers(sandbox))
    running.cancel()
    await asyncio.wait([running])
    await sandbox.settle()
    assert await sleepers(sandbox) == []


async def test_background_work_lives_on_and_may_write(sandbox):
    """Reported elsewhere: a process in the background holds up its command.

    https://github.com/bytedance/deer-flow/pull/3864
    """
    await sandbox.shell().run("true", 60)
    await sandbox.run("true")
    assert not await sandbox.has_background_work()
    # Docker closes a finished command's streams after two seconds.
    work = "(sleep 2.5; head -c 1000000 /dev/zero && touch done; sleep 901) &"
    assert await sandbox.run(work, timeout_sec=60) == CommandResult(0, "")
    assert await sandbox.has_background_work()
    assert (await sandbox.run("until [ -e done ]; do sleep 0.1; done", timeout_sec=60)).ok


async def test_a_flood_of_output_is_cut_in_the_middle(sandbox):
    """Reported elsewhere: a flood of output exhausts memory.

    https://github.com/UKGovernmentBEIS/inspect_ai/pull/3534
    """
    tracemalloc.start()
    result = await sandbox.run("echo first; head -c 50000000 /dev/zero; echo last", output_limit=12)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result == CommandResult(0, "first\n\n[... 49,999,999 bytes cut ...]\n\0last\n")
    assert peak < 5 << 20


async def test_a_fork_loop_is_bounded_and_killed(open_sandbox, has_cgroup, monkeypatch, request):
    if request.node.get_closest_marker("kubernetes"):
        pytest.skip("Only a kubelet can limit a pod's processes.")
    monkeypatch.setattr(limits, "MOST_PROCESSES", 64)
    async with open_sandbox() as sandbox:
        shell = sandbox.shell()
        result = await shell.run(
            "(for n in $(seq 200); do sleep 90 & done); while :; do :; done", 2
        )
        assert result.timed_out and "fork" in result.output
        assert await sleepers(sandbox) == []
        assert (await shell.run("ls /app", 60)).ok


async def test_running_out_of_memory_leaves_the_shell_usable(open_sandbox, has_cgroup):
    async with open_sandbox(resources=Resources(memory_mb=64)) as sandbox:
        shell = sandbox.shell()
        result = await shell.run("dd if=/dev/zero of=/dev/null bs=300M count=1", 60)
        assert result.exit_code and ("64 MB" in result.note or "memory" in result.output)
        assert (await shell.run("dd if=/dev/zero of=/dev/null bs=1M count=1", 60)).ok


async def test_a_removed_workdir_does_not_stop_commands(sandbox):
    await sandbox.run("rmdir /app")
    assert (await sandbox.run("pwd")).output == "/\n"


async def test_removing_the_shell_wrecks_the_sandbox(sandbox):
    await sandbox.run("rm /bin/sh || rm /bin")
    with pytest.raises(SandboxWrecked):
        await sandbox.run("true")


async def test_spawn_keeps_the_streams_apart(sandbox):
    script = 'cat; echo "$PWD$NAME" >&2; exit 5'
    process = await sandbox.spawn(["sh", "-c", script], variables={"NAME": " é"})

    async def feed():
        await process.write(b"\xff" * 1_000_000)
        process.close_input()

    feeding = asyncio.create_task(feed())
    streams = {STDOUT: b"", STDERR: b""}
    while piece := await process.read():
        streams[piece[0]] += piece[1]
    await feeding
    assert streams == {STDOUT: b"\xff" * 1_000_000, STDERR: "/app é\n".encode()}
    assert await process.exit_code() == 5


async def test_input_that_is_closed_at_once_arrives_whole(sandbox):
    process = await sandbox.spawn(["wc", "-c"])
    await process.write(bytes(5_000_000))
    process.close_input()
    assert await finish(process) == (0, "5000000\n")


async def test_a_program_may_end_with_its_input_unread(sandbox):
    process = await sandbox.spawn(["sh", "-c", "sleep 1; exit 4"])
    async with asyncio.timeout(60), in_background(process.write(bytes(50 << 20))):
        status, _ = await finish(process)  # Podman prints a complaint of its own.
    assert status == 4
